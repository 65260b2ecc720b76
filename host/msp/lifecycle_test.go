package msp_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/msp"
)

func interrupted(fate host.Interrupted) option {
	return func(cfg *host.Config, _ *msp.Options) { cfg.Interrupted = fate }
}

func TestARetriedStartOrForkStreamsFromTheCursorThatItAnswers(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		source := p.start()
		p.turns(source, "inherited")
		for method, params := range map[string]object{"session/start": {}, "session/fork": {"sessionId": source}} {
			params["commandId"] = host.NewID()
			id := p.call(method, params).text("session.sessionId")
			p.turns(id, "before the retry")

			retrying := s.dial().greet(nil)
			cursor := retrying.call(method, params)["viewCursor"]
			retrying.call(method, params) // A connection that follows already is sent nothing twice.
			retrying.turns(id, "after it")
			p.equal(method, logged(retrying.all()), p.pages(id, "forward", cursor, 100))
		}
	})
}

func TestLeaveReleasesTheSessionOnceAndItsRetryIsAnsweredAgain(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id, other := p.start(), newSite(s.T, s.dir).dial().greet(nil)
		p.turns(id, "one")
		leave := object{"sessionId": id, "commandId": host.NewID()}
		ack := p.call("session/leave", leave)
		frames := p.all()
		p.equal("the order", texts(frames[len(frames)-4:], "method"), "[ session/statusChanged session/closed session/leaveCompleted]")
		p.equal("the reason and outcome", []any{p.seen("session/closed")[0]["reason"], p.last().at("params.outcome")}, "[leave released]")
		p.equal("after its cursor", len(p.pages(id, "forward", p.last().at("params.viewCursor"), 10)), 0)
		p.refused("sessionNotLoaded", "session/leave", object{"sessionId": id})
		other.call("session/resume", object{"sessionId": id})
		other.call("session/leave", object{"sessionId": id})

		p.call("session/resume", object{"sessionId": id})
		p.equal("the retry", p.call("session/leave", leave), ack)
		completed := p.seen("session/leaveCompleted")
		p.equal("its result", completed[1], completed[0])
		p.refused("command_id_conflict", "session/leave", leave.with(object{"stop": true}))
		p.turns(id, "still loaded")
	})
}

func TestLeaveCancelsWorkOnlyWhenAskedToStop(t *testing.T) {
	for _, fate := range []host.Interrupted{host.End, host.Continue} {
		onSite(t, func(_ *site, p *peer) {
			id := p.start()
			session := object{"sessionId": id}
			p.turns(id, "call", "queued")
			if fate == host.End {
				p.refused("run_active", "session/leave", session)
			} else {
				p.call("session/leave", session)
				p.equal("the approval", p.call("session/resume", session).at("pendingRequests.0.approvalId"), p.seen("approval/request")[0]["approvalId"])
			}
			p.equal("turns ended", len(p.seen("turn/completed")), 0)
			p.call("session/leave", session.with(object{"stop": true}))
			p.call("session/resume", session)
			p.equal("the turns", []any{len(p.seen("turn/started")), len(p.seen("turn/unqueued")), texts(p.seen("turn/completed"), "terminal")}, "[1 1 [cancelled]]")
		}, interrupted(fate))
	}
}

func TestAParkedSessionUnloadsAndWhatEndsItsWaitLoadsIt(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		for _, c := range []struct {
			prompt, method, terminal string
			params                   func() object
		}{
			{"call", "approval/decide", "completed", func() object { return decision(p.seen("approval/request")[0], "abort") }},
			{"ask", "userInput/cancel", "completed", func() object { return object{"userInputId": p.seen("userInput/request")[0]["userInputId"]} }},
			{"call", "turn/cancel", "cancelled", func() object { return nil }},
		} {
			id := p.start()
			session := object{"sessionId": id}
			p.turns(id, c.prompt)
			p.call("view/unsubscribe", session)
			time.Sleep(time.Hour)
			p.equal("while parked", p.call("session/read", session).at("session.status"), "notLoaded")
			p.call(c.method, session.with(c.params()))
			p.equal(c.method, p.call("session/read", session).at("lastTurn.terminal"), c.terminal)
			time.Sleep(time.Hour)
			p.refused("sessionNotLoaded", c.method, session.with(c.params()))
		}
	}, interrupted(host.Continue), func(cfg *host.Config, _ *msp.Options) { cfg.IdleTimeout = time.Minute })
}

// slowTool calls one tool, which takes a minute, and then answers.
type slowTool struct{}

func (slowTool) Step(_ context.Context, step *host.Step) (host.Reply, error) {
	if step.Number == 1 {
		return host.Reply{Calls: []event.Call{{Tool: "refund", Gate: event.Exempt}}}, nil
	}
	return host.Reply{Answer: "done"}, nil
}

func (slowTool) Act(ctx context.Context, _ host.Action) (string, error) {
	select {
	case <-time.After(time.Minute):
		return "refunded", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func TestADrainStreamsUntilTheCallsEndAndHandsTheTurnOver(t *testing.T) {
	draining := func(cfg *host.Config, _ *msp.Options) {
		cfg.Interrupted, cfg.DrainTimeout = host.Continue, 2*time.Minute
		cfg.Pool = host.NoPool // or the next host would finish the turn before its client came
		cfg.NewRunner = func(context.Context, host.Binding) (host.Runner, error) { return slowTool{}, nil }
	}
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "refund")
		go s.stop()
		time.Sleep(45 * time.Second)
		p.refused("cancelled", "turn/start", prompt(id, "too late"))
		time.Sleep(time.Minute)
		p.equal("during the drain", []any{texts(p.seen("item/completed"), "item.visibleOutput"), len(p.seen("turn/completed")), p.last().at("params.reason")}, "[[ refunded] 0 hostShutdown]")

		next := newSite(s.T, s.dir, draining).dial().greet(nil)
		next.call("session/resume", object{"sessionId": id})
		next.equal("on the next host", texts(next.seen("turn/completed"), "terminal"), "[completed]")
	}, draining)
}

// refusing is a store that can be told to refuse its next create or append.
type refusing struct {
	eventlog.Store
	next atomic.Pointer[error]
}

type refusingLog struct {
	eventlog.Log
	store *refusing
}

func (s *refusing) use(cfg *host.Config, _ *msp.Options) { s.Store, cfg.Store = cfg.Store, s }

func (s *refusing) refuse(err error) { s.next.Store(&err) }

func (s *refusing) Create(ctx context.Context, id event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	if err := s.next.Swap(nil); err != nil {
		return nil, *err
	}
	log, err := s.Store.Create(ctx, id, commits)
	return refusingLog{log, s}, err
}

func (l refusingLog) Append(ctx context.Context, commit eventlog.Commit) error {
	if err := l.store.next.Swap(nil); err != nil {
		return *err
	}
	return l.Log.Append(ctx, commit)
}

func TestALimitOrALostLeaseCostsOneSessionAndNeverTheHost(t *testing.T) {
	store, limit := &refusing{}, &eventlog.LimitError{Resource: "open files", Limit: 128}
	onStdio(t, func(p *peer, cancel func(), served <-chan error) {
		other := p.start()
		store.refuse(limit)
		p.equal("retryable", p.refused("overloaded", "session/start", nil)["retryable"], true)
		for kind, cause := range map[string]error{"overloaded": limit, "sessionNotLoaded": &eventlog.LeaseLostError{}} {
			id := p.start()
			store.refuse(cause)
			p.refused(kind, "turn/start", prompt(id, "lost"))
			closed := p.seen("session/closed")
			p.equal("closed", []any{closed[len(closed)-1]["sessionId"], closed[len(closed)-1]["reason"]}, []any{id, "journalError"})
			p.call("session/resume", object{"sessionId": id})
		}
		p.turns(other, "still served")
		cancel()
		p.equal("the drain", <-served, nil)
	}, store.use)
}

func TestClientsThatStopReadingShareOneCap(t *testing.T) {
	onSite(t, func(s *site, fast *peer) {
		id, budget := fast.start(), backlog.Of(s.host)
		stall := func(method string, params object) (p *peer, resume func()) {
			p = s.dial().greet(nil)
			resume = p.pause()
			p.post("session/list", nil)
			p.post(method, params)
			synctest.Wait()
			return p, resume
		}
		var resumes []func()
		for range 5 {
			_, resume := stall("view/subscribe", object{"sessionId": id})
			resumes = append(resumes, resume)
		}
		fast.turns(id, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 5)...)
		fast.equal("five followers are within the soft limit", budget.Total() <= backlog.SoftLimit+backlog.Allowance, true)
		fast.equal("gaps for the fast client", len(fast.seen("view/gap")), 0)

		for range 13 {
			_, resume := stall("view/page", object{"sessionId": id, "limit": 1000})
			resumes = append(resumes, resume)
			fast.equal("within the hard limit and one frame", budget.Total() <= backlog.HardLimit+frameLimit, true)
		}
		page := fast.post("view/page", object{"sessionId": id, "limit": 1})
		time.Sleep(4 * backlog.StallTime)
		fast.equal("the fast client's page", len(fast.answer(page).list("result.events")), 1)
		fast.equal("after evictions", budget.Total() <= backlog.HardLimit, true)

		s.stop()
		for _, resume := range resumes {
			resume()
		}
		fast.equal("once all have gone", budget.Total(), 0)
	})
}
