package mcp_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/mcp"
)

// hostOf returns a host that lets every tool of a server run, and one of its sessions.
func hostOf(t *testing.T, server mcp.Server) (*agenttest.Host, host.ID) {
	h := agenttest.NewHost(t, host.Config{NewRunner: runnerWith(mcp.Servers{"s": server}), Approval: host.Policy{Allow: []string{"s__*"}}})
	return h, h.NewSession(nil)
}

// awaitFact returns the session's first event of a type.
func awaitFact[T event.Event](ctx context.Context, h *agenttest.Host, session host.ID) (fact T) {
	for e, err := range h.Subscribe(ctx, session, host.Cursor{}) {
		if fact, ok := must(e, err).Fact.(T); ok {
			return fact
		}
	}
	panic("the session has ended")
}

func TestProgressIsShownAndPutsTheTimeoutOff(t *testing.T) {
	reported, next := make(chan struct{}), make(chan bool)
	m := newMock(t, handlers{"tools/call": func(r *rpc) {
		for step := 1; <-next; step++ {
			r.event(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%q,"progress":%d,"total":3,"message":"Copying"}}`,
				r.Params.Meta["progressToken"], step))
			reported <- struct{}{}
		}
		r.event(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"content":[{"type":"text","text":"copied"}]}}`, r.ID))
	}})
	m.Timeout = time.Minute
	h, session := hostOf(t, m.Server)
	turn := h.Prompt(session, "s__pay {}")
	for step := 1; step <= 3; step++ {
		next <- true
		<-reported
		awaitProgress(t, h, session, fmt.Sprintf("Copying (%d of 3)", step))
		h.Advance(40 * time.Second)
	}
	next <- false
	equal(t, h.Result(session, turn).Answer, "copied")
}

func awaitProgress(t *testing.T, h *agenttest.Host, session host.ID, text string) {
	for e, err := range h.Subscribe(t.Context(), session, host.Cursor{}) {
		if item, ok := must(e, err).Fact.(*event.ItemUpdated); ok && item.Text == text {
			return
		}
	}
}

func TestASilentCallIsUnknownUntilItsLateSuccess(t *testing.T) {
	began, release := make(chan struct{}), make(chan struct{})
	m := newMock(t, handlers{"tools/call": func(r *rpc) {
		close(began)
		<-release
		r.say("paid")
	}})
	h, session := hostOf(t, m.Server)
	turn := h.Prompt(session, "s__pay {}")
	<-began
	h.Advance(10 * time.Minute)
	contains(t, h.Result(session, turn).Answer, "unknown")
	equal(t, h.Calls(session)[0].OutcomeUnknown, true)

	close(release)
	resolved := awaitFact[*event.CallResolved](t.Context(), h, session)
	equal(t, []any{resolved.Resolver, resolved.Result}, []any{event.ByResult, "paid"})
}

func TestWhichCallsRunAgainAfterAGatewaysTimeout(t *testing.T) {
	for _, isIdempotent := range []bool{false, true} {
		var key atomic.Value
		m := newMock(t, handlers{"tools/call": func(r *rpc) {
			own := r.Params.Meta["refold/idempotencyKey"]
			if key.Swap(own) == own {
				r.say("paid")
				return
			}
			r.WriteHeader(http.StatusGatewayTimeout)
		}})
		if isIdempotent {
			m.IdempotentTools = []string{"pay"}
		}
		h, session := hostOf(t, m.Server)
		answer := h.Result(session, h.Prompt(session, "s__pay {}")).Answer
		equal(t, answer == "paid", isIdempotent)
		equal(t, h.Calls(session)[0].OutcomeUnknown, !isIdempotent)
	}
}

func TestAnImageGoesWithItsResult(t *testing.T) {
	h, session := hostOf(t, newRemote(t, remoteOptions{}).Server)
	h.Result(session, h.Prompt(session, `s__result {"content":[{"type":"image","mimeType":"image/PNG","data":"cG5n"}]}`))
	equal(t, h.Calls(session)[0].Images, []event.Image{{MediaType: "image/png", Data: []byte("png")}})
}
