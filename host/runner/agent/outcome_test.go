package agent_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

type orderArgs struct {
	Order  string `json:"order"`
	Reason string `json:"reason,omitempty"`
}

var refundA1 = agenttest.Call("refund", `{"order":"A1"}`)

// refundTool counts its runs, each of which ends as run says.
func refundTool(runs *atomic.Int32, run func(ctx context.Context) (any, error), options ...agent.Option) agent.Tool {
	return agent.Func("refund", "", func(ctx context.Context, _ orderArgs) (any, error) {
		runs.Add(1)
		return run(ctx)
	}, options...)
}

func failsWith(err error) func(context.Context) (any, error) {
	return func(context.Context) (any, error) { return nil, err }
}

func succeeds(context.Context) (any, error) { return "refunded", nil }

// begun is a durable host that allows "refund", with one session whose first turn has started.
type begun struct {
	*agenttest.Host
	session, turn host.ID
}

func begin(t *testing.T, a agent.Agent) begun {
	h := agenttest.NewHost(t, host.Config{NewRunner: a.New, Approval: host.Policy{Allow: []string{"refund"}}})
	session := h.NewSession(nil)
	return begun{h, session, h.Prompt(session, "go")}
}

// scripted returns an agent whose model gives the replies, and then repeats its last result.
func scripted(tool agent.Tool, replies ...agenttest.Reply) agent.Agent {
	return agent.Agent{Tools: []agent.Tool{tool}, Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies < len(replies) {
			return replies[c.Replies]
		}
		return agenttest.Say(c.LastOutput())
	})}
}

func (b begun) answer() string { return b.Result(b.session, b.turn).Answer }

// firstOutcome waits for the turn to end, and describes its first call.
func (b begun) firstOutcome() string {
	b.answer()
	switch call := b.Calls(b.session)[0]; {
	case call.OutcomeUnknown:
		return "unknown"
	case call.NoEffect:
		return "did not run"
	default:
		return string(call.Status)
	}
}

func TestWhatAToolsErrorMeans(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		switch r.URL.Path {
		case "/reset":
			_ = conn.(*net.TCPConn).SetLinger(0)
		case "/cut":
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
		case "/garbled":
			fmt.Fprint(conn, "not HTTP\r\n\r\n")
		}
	}))
	defer server.Close()
	closed := httptest.NewServer(nil)
	closed.Close()
	posts := func(url string) func(context.Context) (any, error) {
		return func(context.Context) (any, error) {
			response, err := server.Client().Post(url, "", nil)
			if err != nil {
				return nil, fmt.Errorf("asking the bank: %w", err)
			}
			defer response.Body.Close()
			return io.ReadAll(response.Body)
		}
	}

	for name, c := range map[string]struct {
		run  func(context.Context) (any, error)
		want string
	}{
		"its own":            {failsWith(errors.New("no such order")), "failed"},
		"refused connection": {posts(closed.URL), "failed"},
		"marked no effect":   {failsWith(fmt.Errorf("login: %w", agent.NoEffect(context.DeadlineExceeded))), "did not run"},
		"marked unknown":     {failsWith(agent.Unknown(errors.New("504"))), "unknown"},
		"marked both ways":   {failsWith(agent.NoEffect(agent.Unknown(errors.New("504")))), "unknown"},
		"deadline":           {failsWith(fmt.Errorf("reading: %w", context.DeadlineExceeded)), "unknown"},
		"hung up":            {posts(server.URL), "unknown"},
		"reset":              {posts(server.URL + "/reset"), "unknown"},
		"cut body":           {posts(server.URL + "/cut"), "unknown"},
		"garbled":            {posts(server.URL + "/garbled"), "unknown"},
		"panic":              {func(context.Context) (any, error) { panic("after paying") }, "unknown"},
		"ended goroutine":    {func(context.Context) (any, error) { runtime.Goexit(); return nil, nil }, "unknown"},
		"result is not JSON": {func(context.Context) (any, error) { return math.NaN(), nil }, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, begin(t, scripted(refundTool(new(atomic.Int32), c.run), refundA1)).firstOutcome(), c.want)
		})
	}
}

func TestACallThatHadNoEffectCanBeMadeAgainUnasked(t *testing.T) {
	var runs atomic.Int32
	begin(t, scripted(refundTool(&runs, failsWith(agent.NoEffect(errors.New("429")))), refundA1, refundA1)).answer()
	equal(t, runs.Load(), 2)
}

func TestATimeoutEndsACallThatIgnoresItsContext(t *testing.T) {
	entered, release := make(chan context.Context), make(chan struct{})
	defer close(release)
	hangs := func(ctx context.Context) (any, error) {
		entered <- ctx
		<-release
		return nil, errors.New("too late to matter")
	}
	b := begin(t, scripted(refundTool(new(atomic.Int32), hangs, agent.Timeout(time.Hour)), refundA1))
	ctx := <-entered
	b.Advance(time.Hour)
	equal(t, b.firstOutcome(), "unknown")
	contains(t, b.answer(), "longer than 1h0m0s")
	<-ctx.Done()
}

func TestASuccessAfterTheTimeoutResolvesTheCall(t *testing.T) {
	entered, release := make(chan struct{}), make(chan struct{})
	slow := func(context.Context) (any, error) {
		close(entered)
		<-release
		return "refunded", nil
	}
	b := begin(t, scripted(refundTool(new(atomic.Int32), slow, agent.Timeout(time.Hour)), refundA1))
	<-entered
	b.Advance(time.Hour)
	equal(t, b.firstOutcome(), "unknown")
	close(release)
	resolved := awaitFact[*event.CallResolved](t, b)
	equal(t, []any{resolved.Resolver, resolved.Result}, []any{event.ByResult, "refunded"})
}

// awaitFact returns the first event of type E in the session's view, waiting for it if need be.
func awaitFact[E event.Event](t *testing.T, b begun) E {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for e, err := range b.Subscribe(ctx, b.session, host.Cursor{}) {
		equal(t, err, nil)
		if fact, ok := e.Fact.(E); ok {
			return fact
		}
	}
	panic("the subscription ended")
}

func TestAnIdempotentCallThatLosesItsAnswerRunsAgainUnderItsKey(t *testing.T) {
	calls := make(chan agent.Call, 2)
	flaky := func(ctx context.Context) (any, error) {
		if calls <- agent.CallFrom(ctx); agent.CallFrom(ctx).Attempt == 1 {
			return nil, io.ErrUnexpectedEOF
		}
		return "refunded", nil
	}
	b := begin(t, scripted(refundTool(new(atomic.Int32), flaky, agent.Idempotent), refundA1))
	equal(t, b.answer(), "refunded")
	first, second := <-calls, <-calls
	equal(t, []any{second.Key, second.Attempt}, []any{first.Key, 2})
}

func TestSameEffectTellsARewordedRepeatFromAnotherOrder(t *testing.T) {
	var runs atomic.Int32
	tool := refundTool(&runs, failsWith(context.DeadlineExceeded), agent.SameEffect("order"))
	b := begin(t, scripted(tool, refundA1, agenttest.Call("refund", `{"order":"A1","reason":"again"}`), agenttest.Call("refund", `{"order":"A2"}`)))
	b.answer()
	contains(t, b.Calls(b.session)[1].Text, "did not run")
	equal(t, runs.Load(), 2)
}

// unwritten is read from text, and written as nothing.
type unwritten struct{ text string }

func (u *unwritten) UnmarshalText(text []byte) error { u.text = string(text); return nil }
func (unwritten) MarshalText() ([]byte, error)       { return nil, nil }

func TestSameEffectComparesValuesAsTheToolReadsThem(t *testing.T) {
	type args struct {
		Order host.ID   `json:"order"`
		Card  unwritten `json:"card"`
	}
	var runs atomic.Int32
	tool := agent.Func("refund", "", func(context.Context, args) (string, error) {
		runs.Add(1)
		return "", context.DeadlineExceeded
	}, agent.SameEffect("order", "card"))
	refund := func(order, card string) agenttest.Reply {
		return agenttest.Call("refund", fmt.Sprintf(`{"order":"%s-0000-7000-8000-000000000000","card":%q}`, order, card))
	}
	b := begin(t, scripted(tool, refund("ABCDEFAB", "x"), refund("abcdefab", "x"), refund("ABCDefab", "x"), refund("abcdefab", "y")))
	b.answer()
	contains(t, b.Calls(b.session)[2].Text, "did not run")
	equal(t, runs.Load(), 2)
}

func TestReconcile(t *testing.T) {
	for name, c := range map[string]struct {
		find     func() (agent.Finding, error)
		wantRuns int32
		told     string
	}{
		"happened":     {func() (agent.Finding, error) { return agent.Happened(map[string]int{"cents": 5}), nil }, 1, `{"cents":5}`},
		"not happened": {func() (agent.Finding, error) { return agent.NotHappened(), nil }, 2, "refunded"},
		"cannot tell":  {func() (agent.Finding, error) { return agent.CannotTell(), nil }, 1, "unknown"},
		"error":        {func() (agent.Finding, error) { return agent.NotHappened(), errors.New("down") }, 1, "unknown"},
		"panic":        {func() (agent.Finding, error) { panic("down") }, 1, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			var runs, checks atomic.Int32
			check := func(ctx context.Context, in orderArgs) (agent.Finding, error) {
				if checks.Add(1); in.Order != "A1" || agent.CallFrom(ctx).Attempt != 1 {
					t.Errorf("the check got %+v and %+v", in, agent.CallFrom(ctx))
				}
				return c.find()
			}
			h := agenttest.NewHost(t, host.Config{
				NewRunner: scripted(refundTool(&runs, succeeds, agent.Reconcile(time.Hour, check)), refundA1).New,
				Approval:  host.Policy{Allow: []string{"refund"}},
			})
			session := h.NewSession(nil)
			h.CrashAt(agenttest.AfterTool("refund"))
			turn := h.Prompt(session, "go")
			h.AwaitCrash()
			h.Restart()
			h.Waiting(session)
			equal(t, checks.Load(), 0)
			h.Advance(time.Hour)
			contains(t, h.Result(session, turn).Answer, c.told)
			equal(t, runs.Load(), c.wantRuns)
		})
	}
}

func TestAfterLoggedRunsOnceTheResultIsInTheLog(t *testing.T) {
	logged := make(chan struct{})
	tidies := func(ctx context.Context) (any, error) {
		agent.AfterLogged(ctx, func() { close(logged) })
		return "refunded", nil
	}
	b := begin(t, scripted(refundTool(new(atomic.Int32), tidies), refundA1))
	<-logged
	b.Crash()
	b.Restart()
	equal(t, b.Calls(b.session)[0].Text, "refunded")
}
