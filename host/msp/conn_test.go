package msp_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
)

func ephemeral(limit int64) option {
	return func(cfg *host.Config, _ *msp.Options) { cfg.Store, cfg.Catalog = ring.New(limit), cfg.Store }
}

func TestNothingIsServedOrSentBeforeTheHandshakeEnds(t *testing.T) {
	onSite(t, func(s *site, other *peer) {
		p := s.dial()
		p.refused("notInitialized", "session/list", nil)
		p.refused("invalidParams", "initialize", nil)
		p.call("initialize", object{"clientInfo": object{"name": "any text, really"}})
		p.refused("notInitialized", "session/list", nil)
		other.start()
		p.write(`{"jsonrpc":"2.0","method":"initialized","params":{}}`)
		p.refused("alreadyInitialized", "initialize", nil)
		other.start()
		p.equal("broadcasts", len(p.seen("session/started")), 1)
	})
}

func TestTheHandshakeStatesDurabilityAndItCannotBeRequested(t *testing.T) {
	for want, options := range map[string][]option{"durable": nil, "ephemeral": {ephemeral(1 << 20)}} {
		onSite(t, func(s *site, _ *peer) {
			p := s.dial().greet(object{"requestedCapabilities": []string{"durable", "ephemeral", "sessionDurability", "sessionMcp"}})
			hello := p.all()[0]
			p.equal("the profile", hello.at("result.sessionDurability"), want)
			p.equal("the grants", hello.at("result.grantedCapabilities"), []string{})
		}, options...)
	}
}

func TestWithheldMethodsAreMethodNotFoundAndThePathIsEmpty(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		session := p.call("session/start", nil)
		p.equal("the path", session["session"].(map[string]any)["path"] == "", true)
		for _, method := range []string{"session/resume", "session/fork", "session/read", "session/rename"} {
			p.refused("methodNotFound", method, object{"sessionId": session.at("session.sessionId")})
			p.refused("methodNotFound", method, nil)
		}
	}, ephemeral(1<<20))
}

func TestBadFramesGetTypedErrorsAndTheConnectionLives(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		padding, deep := strings.Repeat("x", frameLimit), strings.Repeat("[", 200)+strings.Repeat("]", 200)
		for _, c := range []struct{ frame, id, kind string }{
			{`{not json`, "", "parseError"},
			{"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}", "", "parseError"},
			{`[{"jsonrpc":"2.0","id":1,"method":"session/list"}]`, "", "invalidRequest"},
			{`"text"`, "", "invalidRequest"},
			{`{"jsonrpc":"1.0","id":"a","method":"session/list"}`, "a", "invalidRequest"},
			{`{"jsonrpc":"2.0","id":"b","method":7}`, "b", "invalidRequest"},
			{`{"jsonrpc":"2.0","id":1.5,"method":"session/list"}`, "", "invalidRequest"},
			{`{"jsonrpc":"2.0","id":null,"method":"session/list"}`, "", "invalidRequest"},
			{`{"jsonrpc":"2.0","id":"c","method":"no/such"}`, "c", "methodNotFound"},
			{`{"jsonrpc":"2.0","id":"d","method":"session/list","params":[]}`, "d", "invalidParams"},
			{`{"jsonrpc":"2.0","id":"e","method":"session/list","params":{"limit":"5"}}`, "e", "invalidParams"},
			{`{"jsonrpc":"2.0","id":"f","method":"session/list","params":{"x":` + deep + `}}`, "f", "invalidParams"},
			{`{"jsonrpc":"2.0","id":"g","method":"turn/start","params":"` + padding + `"}`, "g", "inputTooLarge"},
			{`{"jsonrpc":"2.0","params":"` + padding + padding + `","id":"h"}`, "", "parseError"},
			{"\uFEFF\r\n\n" + `{"jsonrpc":"2.0","id":"i","method":"session/list","params":{"x":"` + deep + `"}}` + "\r", "i", ""},
		} {
			before := len(p.all())
			p.write(c.frame)
			p.equal(event.Cut(c.frame, 70), []any{len(p.all()) - before, p.last().text("id"), p.last().text("error.data.kind")}, []any{1, c.id, c.kind})
		}
		exact := `{"jsonrpc":"2.0","id":"j","method":"session/list","x":"`
		p.write(exact + padding[len(exact)+2:] + "\"}\r")
		p.equal("a frame of exactly the cap", p.answer("j").text("error"), "")
	})
}

func TestBadParamsAreRefusedAndRecordNothing(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		input := func(part object) object { return object{"sessionId": id, "input": []object{part}} }
		plugins := func(value any) object { return object{"config": object{"plugins": value}} }
		for method, cases := range map[string][]object{
			"session/start": {
				{"commandId": nil}, {"commandId": 7}, {"sessionId": "../elsewhere"}, {"approvalMode": "yolo"}, {"approvalMode": ""}, {"workspaceRoot": "relative"},
				plugins(nil), plugins(object{"rlm": nil}), plugins(object{"other": object{}}), plugins(object{"rlm": object{"dialect": nil}}),
			},
			"turn/start": {
				{"sessionId": id}, input(object{"type": "text"}), input(object{"type": "video"}),
				input(object{"type": "image", "mediaType": "image/png", "base64Data": "!"}), input(object{"type": "image", "base64Data": "AA=="}),
				{"sessionId": id, "input": prompt(id, "x")["input"], "ifBusy": "later"},
			},
			"turn/steer":                  {prompt(id, "no expected turn")},
			"session/setRlmConfigIfUnset": {{"sessionId": id}},
			"session/resume":              {{"sessionId": id, "history": "all"}},
			"view/page":                   {{"sessionId": id}, {"sessionId": id, "limit": 1001}, {"sessionId": id, "limit": 1, "direction": "up"}},
			"session/list":                {{"limit": 201}, {"cursor": "x"}, {"updatedAfter": "yesterday"}, {"filter": object{"text": object{"fields": []string{"name"}}}}},
		} {
			for _, params := range cases {
				p.refused("invalidParams", method, params)
			}
		}
		p.equal("sessions", len(p.call("session/list", nil).list("sessions")), 1)
		p.equal("events", len(p.pages(id, "forward", nil, 10)), 0)
	})
}

func TestACommandSaysWhereItsSessionIs(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		elsewhere := newSite(s.T, s.dir)
		id := elsewhere.dial().greet(nil).start()
		p.refused("sessionInUse", "turn/start", prompt(id, "hi"))
		elsewhere.stop()
		p.refused("sessionNotLoaded", "turn/start", prompt(id, "hi"))
		p.refused("sessionNotFound", "turn/start", prompt(host.NewID().String(), "hi"))
		p.call("session/resume", object{"sessionId": strings.ToUpper(id)})
	})
}

func TestPipelinedRequestsKeepTheirOrderAndEachAckPrecedesItsEvents(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := host.NewID().String()
		p.post("session/start", object{"sessionId": id})
		for range 50 {
			p.post("turn/start", prompt(id, "go"))
		}
		p.post("session/setModel", object{"sessionId": id, "model": object{"modelId": "large"}})
		defer func(models string) { p.equal("model/list", p.answer(models).text("error"), "") }(p.post("model/list", object{"sessionId": id}))
		p.equal("the model, read at once", p.call("session/read", object{"sessionId": id}).at("session.modelId"), "large")
		var acked, started, cursors []string
		for _, frame := range p.all() {
			if turn := frame.text("result.turnId"); turn != "" {
				acked = append(acked, turn)
			} else if frame["method"] == "turn/started" {
				started = append(started, frame.text("params.turnId"))
			}
			if frame["method"] != "session/statusChanged" && frame.at("params.viewCursor") != nil {
				cursors = append(cursors, frame.text("params.viewCursor"))
			}
			p.equal("acks before starts", len(started) <= len(acked), true)
		}
		p.equal("the turns", []any{len(started), started, slices.IsSorted(cursors)}, []any{50, acked, true})
	})
}

// stalling is a store whose appends wait for a gate, and then fail if they are told to.
type stalling struct {
	eventlog.Store
	gate chan struct{}
	fail atomic.Bool
}

type stallingLog struct {
	eventlog.Log
	store *stalling
}

func (s *stalling) use(cfg *host.Config, _ *msp.Options) {
	s.Store, s.gate, cfg.Store = cfg.Store, make(chan struct{}), s
}

func (s *stalling) Create(ctx context.Context, id event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	log, err := s.Store.Create(ctx, id, commits)
	return stallingLog{log, s}, err
}

func (l stallingLog) Append(ctx context.Context, commit eventlog.Commit) error {
	if <-l.store.gate; l.store.fail.Swap(false) {
		return syscall.ENOSPC
	}
	return l.Log.Append(ctx, commit)
}

func TestTooManyUnansweredRequestsAreOverloadedAtOnce(t *testing.T) {
	store := &stalling{}
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		var last string
		for range 4096 {
			last = p.post("turn/start", prompt(id, "hang"))
		}
		p.equal("retryable", p.refused("overloaded", "session/list", nil).at("retryable"), true)
		close(store.gate)
		p.equal("past the queue's limit", p.answer(last).at("error.data.kind"), "backpressured")
		p.call("session/list", nil)
	}, store.use)
}

// onStdio serves one client, and hands the test what Serve will return.
func onStdio(t *testing.T, test func(p *peer, cancel func(), served <-chan error), options ...option) {
	synctest.Test(t, func(t *testing.T) {
		h, opts := newHost(t, t.TempDir(), options...)
		stdin, toHost := io.Pipe()
		fromHost, stdout := io.Pipe()
		defer toHost.Close()
		defer stdout.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		served := make(chan error, 1)
		go func() { served <- msp.Serve(ctx, h, stdin, stdout, opts) }()
		test(newPeer(t, fromHost, toHost).greet(object{"requestedCapabilities": []string{"sessionMcp"}}), cancel, served)
	})
}

func TestADrainAnswersWhatWasReadAndCancelsWhatRuns(t *testing.T) {
	for _, bySignal := range []bool{false, true} {
		onStdio(t, func(p *peer, cancel func(), served <-chan error) {
			id := p.start()
			p.turns(id, "hang")
			queued := p.post("turn/start", prompt(id, "queued"))
			if bySignal {
				synctest.Wait()
				cancel()
			} else {
				_ = p.out.Close()
			}
			p.equal("the drain", <-served, nil)
			p.equal("the last request", p.answer(queued).at("result.disposition"), "queued")
			p.equal("the turns", texts(p.seen("turn/completed"), "terminal"), []string{"cancelled"})
			p.equal("the last word", []any{p.last().at("params.reason"), p.last().at("params.viewCursor")}, []any{"hostShutdown", p.seen("turn/completed")[0]["viewCursor"]})
		})
	}
}

func TestAHungModelListHoldsUpNeitherItsSessionNorTheDrain(t *testing.T) {
	onStdio(t, func(p *peer, cancel func(), served <-chan error) {
		id := p.start()
		for range 20 {
			p.post("model/list", object{"sessionId": id})
		}
		p.call("session/read", object{"sessionId": id})
		began := time.Now()
		cancel()
		p.equal("the drain, and whether it was prompt", []any{<-served, time.Since(began) < time.Second}, []any{nil, true})
	}, func(_ *host.Config, opts *msp.Options) {
		opts.Models = func(ctx context.Context) msp.Catalog {
			<-ctx.Done()
			return msp.Catalog{}
		}
	})
}

func TestAFailedAppendDrainsTheOtherSessionsAndEndsTheConnection(t *testing.T) {
	store := &stalling{}
	onStdio(t, func(p *peer, _ func(), served <-chan error) {
		close(store.gate)
		failing, other := p.start(), p.start()
		p.turns(other, "hang")
		store.fail.Store(true)
		p.refused("internal", "turn/start", prompt(failing, "lost"))
		p.equal("the cause", errors.Is(<-served, syscall.ENOSPC), true)
		p.equal("closed in good order", texts(p.seen("session/closed"), "sessionId"), []string{other})
	}, store.use)
}

func TestClientsMayBringMCPServersOnStdioOnly(t *testing.T) {
	params, asked := object{"config": object{"mcpServers": object{"files": object{}}}}, 0
	offering := func(_ *host.Config, opts *msp.Options) {
		opts.SessionRunner = func(json.RawMessage) (host.RunnerFactory, error) {
			asked++
			return nil, nil
		}
	}
	onSite(t, func(s *site, _ *peer) {
		s.dial().greet(object{"requestedCapabilities": []string{"sessionMcp"}}).refused("capabilityRequired", "session/start", params)
	}, offering)
	onStdio(t, func(p *peer, cancel func(), served <-chan error) {
		p.call("session/start", params)
		cancel()
		p.equal("the drain, and runners asked for", []any{<-served, asked}, []any{nil, 1})
	}, offering)
}

func TestATurnOutlivesItsClientAndTheIdleSessionThenCloses(t *testing.T) {
	onSite(t, func(s *site, watcher *peer) {
		leaver := s.dial().greet(nil)
		id := leaver.start()
		leaver.turns(id, "call")
		_ = leaver.out.Close()
		time.Sleep(time.Hour)
		request := watcher.call("approval/listPending", object{"sessionId": id}).list("approvals")[0]
		watcher.call("approval/decide", object{"sessionId": id, "approvalId": request["approvalId"], "requirementId": request["currentRequirementId"], "choiceId": "abort"})
		time.Sleep(time.Hour)
		watcher.equal("closed", texts(watcher.seen("session/closed"), "reason"), []string{"idle"})
		watcher.equal("statuses", texts(watcher.seen("session/statusChanged"), "status"), "[running running running idle notLoaded]")
		watcher.equal("the turn", watcher.call("session/read", object{"sessionId": id}).at("lastTurn.terminal"), "completed")
	}, func(cfg *host.Config, _ *msp.Options) { cfg.IdleTimeout = 5 * time.Minute })
}

func TestListenUnixReplacesOnlyAStaleSocket(t *testing.T) {
	t.Chdir(t.TempDir())
	live, err := msp.ListenUnix(t.Context(), "s")
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat("s"); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v (%v)", info.Mode(), err)
	}
	if _, err := msp.ListenUnix(t.Context(), "s"); !errors.Is(err, msp.ErrSocketInUse) {
		t.Errorf("over a live socket: %v", err)
	}
	live.(*net.UnixListener).SetUnlinkOnClose(false)
	_ = live.Close()
	if next, err := msp.ListenUnix(t.Context(), "s"); err != nil || next.Close() != nil {
		t.Errorf("over a stale socket: %v", err)
	}
	if err := os.WriteFile("s", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := msp.ListenUnix(t.Context(), filepath.Join(".", "s")); !errors.Is(err, msp.ErrNotSocket) {
		t.Errorf("over a file: %v", err)
	}
}
