package fold_test

import (
	"slices"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

func TestASummarySaysWhatATurnWaitsForOnlyOnceItCannotGoOn(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll", `turn a "build"`, "reply build mail", "defer 1h")
	if wait := projections.SummaryOf(d.state).WaitingFor; wait != (fold.Wait{}) {
		t.Errorf("while a call runs, it waits for %+v", wait)
	}
	want, mail := fold.Wait{Kind: event.ForCall, ID: d.state.Turn.Calls[0].Item.ID, Began: d.env.Now, Due: d.state.Deadline()}, d.call
	d.run(`lost "reset"`)
	summary := projections.SummaryOf(d.state)
	if summary.WaitingFor != want || len(summary.UnknownCalls) != 1 || summary.UnknownCalls[0].Item != mail {
		t.Errorf("it waits for %+v, and %+v are unknown", summary.WaitingFor, summary.UnknownCalls)
	}
}

func TestASessionWithNoWaitOrGuardIsLookedAtWithNoAllocation(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll", `turn a "pay"`, "reply pay")
	var buffer [fold.MaxParallelCalls]fold.Work
	allocations := testing.AllocsPerRun(10, func() {
		d.state.AppendWork(buffer[:0])
		d.state.Deadline()
		d.state.Parked(d.env)
		projections.SummaryOf(d.state)
	})
	if allocations > 0 {
		t.Errorf("got %v allocations", allocations)
	}
}

func TestAPersonsCommandRecordsWhoGaveIt(t *testing.T) {
	d := newDriver(t)
	d.runAll("start", `turn a "go"`, `turn b "next"`, "reply ask pay")
	give := func(name string, command fold.Command) { d.submit(d.id(name), command, words{}) }
	give("c1", fold.CancelPrompt{Prompt: d.prompt, By: "declines"})
	give("c2", fold.DecideApproval{Approval: d.approval, Choice: fold.AllowOnce, By: "approves"})
	give("c3", fold.Unqueue{Turn: d.id("b"), By: "unqueues"})
	give("c4", fold.Cancel{By: "cancels"})
	give("c5", fold.ResolveCall{Call: d.call, By: "resolves"})
	give("c6", fold.CompleteCall{Call: d.call, By: "completes"})
	give("c7", fold.RetryTurn{By: "retries"})
	var people []string
	for _, record := range d.log {
		if received, ok := record.Event.(*event.CommandReceived); ok && received.By != "" {
			people = append(people, received.By)
		}
	}
	if want := []string{"declines", "approves", "unqueues", "cancels", "resolves", "completes", "retries"}; !slices.Equal(people, want) {
		t.Errorf("the log names %q", people)
	}
}
