package agui_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

func TestAnApprovalIsAnsweredOnTheNextHost(t *testing.T) {
	for payload, want := range map[string]struct {
		effects []string
		says    string
	}{
		`{"approved":true}`:                                      {[]string{`{"cents":900}`}, "refunded"},
		`{"approved":true,"editedArgs":null}`:                    {[]string{`{"cents":900}`}, "refunded"},
		`{"approved":true,"editedArgs":{"cents":5}}`:             {[]string{`{"cents":5}`}, "refunded"},
		`{"approved":false,"reason":"too late","editedArgs":{}}`: {nil, "too late"},
		``: {nil, "The result: "},
	} {
		dir, s := t.TempDir(), newShop()
		first := serve(t, must(disk.New(dir, disk.Options{})), s)
		events := first.run(prompt("r1", "refund it"))
		open := events.interrupt()
		equal(t, open.Reason, "tool_call")
		equal(t, slices.ContainsFunc(events, func(e sseEvent) bool { return e.Type == "TOOL_CALL_END" && e.ToolCallID == open.ToolCallID }), true)
		equal(t, first.host.Close(t.Context()), nil)

		next := serve(t, must(disk.New(dir, disk.Options{})), s)
		equal(t, next.thread().Interrupts, []interruptBody{open})
		for _, runID := range []string{"r2", "r2", "r3"} {
			resumed := next.run(resume(runID, open, payload)).withoutSnapshots()
			equal(t, []string{resumed[1].Type, resumed[1].ToolCallID}, []string{"TOOL_CALL_RESULT", open.ToolCallID})
			contains(t, resumed.text(), want.says)
		}
		_, effects := s.counts()
		equal(t, effects, want.effects)
	}
}

func TestAQuestionIsAnInterrupt(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	for i, c := range []struct{ prompt, payload, says string }{
		{"ask", `{"answer":"red"}`, "red"},
		{"ask", `"green"`, "green"},
		{"ask", ``, "declined"},
		{"survey", `{"q1":"Tea","q2":["blue","red"]}`, "q1: Tea\nq2: blue, red"},
	} {
		open := r.run(prompt(fmt.Sprint("ask", i), c.prompt)).interrupt()
		equal(t, open.Reason, "input_required")
		r.refused(r.post(resume("bad", open, `{"approved":true}`)), http.StatusBadRequest, open.ResponseSchema.Required[0])
		contains(t, r.run(resume(fmt.Sprint("answer", i), open, c.payload)).text(), c.says)
	}
}

func TestABadAnswerLeavesTheInterruptOpen(t *testing.T) {
	s := newShop()
	r := serve(t, inMemory(), s)
	open := r.run(prompt("r1", "refund it")).interrupt()
	for _, payload := range []string{`{}`, `null`, `true`, `{"approved":"yes"}`, `{"approved":null}`} {
		r.refused(r.post(resume("r2", open, payload)), http.StatusBadRequest, "approved")
	}
	r.refused(r.post(resume("r2", open, `{"approved":true,"editedArgs":[1]}`)), http.StatusBadRequest, "JSON object")
	r.refused(r.post(fmt.Sprintf(`{"threadId":"t","runId":"r2","resume":[{"interruptId":%q}]}`, open.ID)), http.StatusBadRequest, "status")
	r.refused(r.post(resume("r2", interruptBody{ID: "nonsense"}, `{"approved":true}`)), http.StatusNotFound, "no interrupt")
	r.refused(r.post(resume("r2", interruptBody{ID: host.NewID().String()}, `{"approved":true}`)), http.StatusNotFound, "no interrupt")
	r.refused(r.post(prompt("r2", "never mind")), http.StatusConflict, open.ID)
	equal(t, r.thread().Interrupts, []interruptBody{open})

	r.run(resume("r2", open, `{"approved":false}`))
	r.refused(r.post(resume("r3", open, `{"approved":true}`)), http.StatusConflict, "already resolved")
	_, effects := s.counts()
	equal(t, effects, nil)
}

func TestAPromptWrittenAfterAnInterruptRunsNext(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	open := r.run(prompt("r1", "refund it")).interrupt()
	body := fmt.Sprintf(`{"threadId":"t","runId":"r2","resume":[{"interruptId":%q,"status":"cancelled"}],"messages":[
		{"id":"m-r1","role":"user","content":"refund it"}, {"role":"assistant","toolCalls":[{"id":"a"},{"id":%q}]}, {"role":"tool","toolCallId":"a"},
		{"role":"user","content":"never mind"}]}`, open.ID, open.ToolCallID)
	for range 2 {
		contains(t, r.run(body).text(), "The result: ", "images: never mind")
	}
	equal(t, r.sessions()[0].Turns, 2)
}

func TestTheInterruptedPromptUnderAnotherIDIsNotRunAgain(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	open := r.run(prompt("r1", "refund it")).interrupt()
	r.run(strings.Replace(resume("r2", open, `{"approved":true}`), "[]", `[{"id":"other","role":"user","content":"refund it"}]`, 1))
	equal(t, r.sessions()[0].Turns, 1)
	equal(t, r.thread().Interrupts, []interruptBody{})
}

func TestApproverDecidesWhoMayApprove(t *testing.T) {
	s := newShop()
	r := serveWith(t, newHost(t, inMemory(), s), agui.Config{Approver: func(r *http.Request) (string, bool) {
		return r.Header.Get("X-Staff"), r.Header.Get("X-Staff") != ""
	}})
	question := r.run(prompt("q", "ask")).interrupt()
	contains(t, r.run(resume("a", question, `"red"`)).text(), "red")

	open := r.run(prompt("r1", "refund it")).interrupt()
	for _, payload := range []string{`{"approved":true}`, `{"approved":false}`, ``} {
		r.refused(r.post(resume("r2", open, payload)), http.StatusForbidden, "may not decide")
	}
	r.run(resume("r2", open, `{"approved":true}`), "X-Staff", "staff-1")
	var deciders []string
	for e, err := range must(r.host.View(t.Context(), r.sessions()[0].Session)).After(t.Context(), host.Cursor{}) {
		if decision, ok := must(e, err).Fact.(*host.ApprovalResolved); ok {
			deciders = append(deciders, decision.By)
		}
	}
	equal(t, deciders, []string{"staff-1"})

	// Abandoning an interrupt that someone else has settled follows what came of it.
	equal(t, r.run(resume("r3", open, ``)).text(), "The result: refunded")
	equal(t, r.run(resume("r4", open, ``), "X-Staff", "staff-1").text(), "The result: refunded")
}
