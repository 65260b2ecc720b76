package fold_test

import (
	"math"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

func TestAnApprovalStoredInTheParentDoesNotPassALaterHostsCeiling(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	under := func(mode event.Mode) fold.Env {
		return fold.Env{
			Policy: fold.Policy{Mode: mode, Ceiling: mode}, Ancestors: fold.Ancestors{Modes: []event.Mode{mode}},
			Continues: true, Room: math.MaxInt64,
		}
	}
	asking, denying := under(event.PromptUnmatched), under(event.DenyUnmatched)
	parent, call, person := event.ID{1}, event.ID{2}, event.ID{3}
	start := fold.Start{Open: fold.Open{Command: fold.ChildStartFor(call)}, Session: fold.ChildSessionFor(call), Parent: parent, Call: call, Role: "helper"}
	child, _, err := fold.Create(start, &fold.Header{Session: parent, Mode: event.ModeState{Mode: event.PromptUnmatched}}, asking)
	check(err)
	submit := func(id event.ID, command fold.Command, env fold.Env) []event.Event {
		t.Helper()
		intake, err := fold.NewIntake(id, command)
		check(err)
		_, events, err := fold.Decide(child, intake, env)
		check(err)
		return events
	}
	submit(fold.ChildTurnFor(call), fold.ChildTurn{Input: event.Input{Text: "pay"}, Continues: true}, asking)
	fold.Record(child, child.Work()[0], fold.Replied{Reply: fold.Reply{Calls: []event.Call{{Tool: "pay"}}}}, asking)

	// The host dies after the parent has stored the approval, and before the child is given it.
	answer := fold.ParentAnswer{Approval: &event.ApprovalResolved{Approval: child.Waiting().ID(), Decision: event.Approved, Command: person}}
	_, err = fold.Recover(child, fold.Open{Command: event.ID{4}}, denying)
	check(err)

	var status event.Status
	for _, e := range submit(answer.ID(), answer, denying) {
		if ended, ok := e.(*event.ItemEnded); ok {
			status = ended.Status
		}
	}
	if status != event.Rejected {
		t.Errorf("the call ended %q and the work is %+v, want it rejected", status, child.Work())
	}
}
