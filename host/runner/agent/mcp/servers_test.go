package mcp_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestAToolThatRunsOnlyAsATaskIsLeftOut(t *testing.T) {
	m := newMock(t, handlers{
		"tools/list": func(r *rpc) {
			r.result(`"tools":[
				{"name":"report","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}},
				{"name":"pay","inputSchema":{"type":"object"},"execution":{"taskSupport":"optional"}}]`)
		},
		"tools/call": func(r *rpc) {
			if r.Params.Name == "report" {
				r.refuse(http.StatusOK, -32601, "this tool needs a task")
				return
			}
			r.say("paid")
		},
	})
	s := open(t, only(m.Server), "")
	equal(t, s.offered(), "s__pay")
	equal(t, s.call("s__pay", "{}"), "paid")
	contains(t, s.warnings.String(), "only as a task", "name=report")
}

func TestAServerThatHasNoHandshake(t *testing.T) {
	for name, refuse := range map[string]func(*rpc){
		"-32020":   func(r *rpc) { r.refuse(http.StatusBadRequest, -32020, "no Mcp-Method header") },
		"-32022":   func(r *rpc) { r.refuse(http.StatusBadRequest, -32022, "unsupported version") },
		"-32602":   func(r *rpc) { r.refuse(http.StatusOK, -32602, "no version in _meta") },
		"-32601":   noHandshake,
		"bare 400": func(r *rpc) { r.WriteHeader(http.StatusBadRequest) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t, latestOnly(refuse, handlers{"tools/call": func(r *rpc) { r.say("paid") }}))
			s := open(t, only(m.Server), "")
			equal(t, s.offered(), "s__pay")
			equal(t, s.call("s__pay", "{}"), "paid")
		})
	}
}

func TestAListingLastsAsLongAsItsServerSays(t *testing.T) {
	for ttl, want := range map[string]string{"": "s__v1", `"ttlMs":3600000,`: "s__v1", `"ttlMs":0,`: "s__v2", `"ttlMs":-1,`: "s__v2", `"ttlMs":1,`: "s__v2"} {
		var version atomic.Int32
		m := newMock(t, handlers{"tools/list": func(r *rpc) {
			r.result(fmt.Sprintf(`%s"tools":[{"name":"v%d","inputSchema":{"type":"object"}}]`, ttl, version.Add(1)))
		}})
		s := open(t, only(m.Server), "")
		equal(t, s.offered(), "s__v1")
		time.Sleep(time.Millisecond) // the shortest of the times is then up
		equal(t, s.offered(), want)
	}
}

func TestACallIsContinuedWithTheServersState(t *testing.T) {
	var payments atomic.Int32
	rounds := func(last func(*rpc)) *mock {
		return newMock(t, latestOnly(noHandshake, handlers{"tools/call": func(r *rpc) {
			switch r.Params.RequestState {
			case "":
				payments.Add(1)
				r.result(`"resultType":"input_required","requestState":"first"`)
			case "first":
				r.result(`"resultType":"input_required","requestState":"second"`)
			case "second":
				last(r)
			}
		}}))
	}
	equal(t, open(t, only(rounds(func(r *rpc) { r.say("paid") }).Server), "").call("s__pay", "{}"), "paid")
	equal(t, payments.Load(), 1)

	limited := rounds(func(r *rpc) { r.WriteHeader(http.StatusTooManyRequests) })
	endsAs(t, open(t, only(limited.Server), "").outcome(t.Context(), "s__pay"), "unknown")

	asking := rounds(func(r *rpc) {
		r.result(`"resultType":"input_required","inputRequests":{"a":{"method":"roots/list","params":{}}}`)
	})
	endsAs(t, open(t, only(asking.Server), "").outcome(t.Context(), "s__pay"), "answered", "asked for input")
}

func TestThePageThatAServerWantsOpenedIsPassedOn(t *testing.T) {
	page := "https://login.test/connect?state=" + strings.Repeat("a1", 700)
	m := newMock(t, handlers{"tools/call": func(r *rpc) {
		respond(r, http.StatusOK, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":-32042,"message":"More is needed.",
			"data":{"elicitations":[{"mode":"url","elicitationId":"e","url":%q,"message":"Log in to the bank"}]}}}`, r.ID, page))
	}})
	endsAs(t, open(t, only(m.Server), "").outcome(t.Context(), "s__pay"), "not run", page+" (Log in to the bank)")
}

func TestANameThatMatchesNoToolGetsOneWarning(t *testing.T) {
	m := newMock(t, handlers{"tools/list": func(r *rpc) {
		r.result(`"tools":[{"name":"pay","inputSchema":{"type":"object","properties":{"order":{}}}}]`)
	}})
	m.DisabledTools, m.EnabledTools, m.IdempotentTools = []string{"Pay"}, []string{"s__pay", "get_*"}, []string{"*"}
	m.SameEffect = map[string][]string{"pay": {"order", "amount"}, "refund": {"order"}}
	s := open(t, only(m.Server), "")
	equal(t, must(s.list()).Tools[0].SameEffect, []string{"order", "amount"})
	equal(t, s.another("").offered(), "s__pay")
	contains(t, s.warnings.String(), "disabledTools", "name=Pay", "name=get_*", "name=refund", "name=pay.amount")
	equal(t, strings.Count(s.warnings.String(), "level=WARN"), 4)
}
