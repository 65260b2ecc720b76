package fold

import (
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// maxRuns is how often a call may lose its answer before it is not run again.
const maxRuns = 3

// What the model is told of a call whose answer was lost.
const (
	hostStopped     = "The host stopped while this call was running, and the call was not run again."
	secondRunFailed = "An earlier run of this call gave no answer, and running it again failed: "
	outcomeUnknown  = "Its outcome is unknown: it may have had its effect. Do not repeat it. Check what happened, or tell the user."
)

// Ending is how a run of a call ended.
type Ending uint8

// The three endings.
const (
	Answered   Ending = iota // the tool gave a result or an error of its own
	DidNotRun                // the call is known to have had no effect
	AnswerLost               // it may have had its effect
)

// Acted reports the end of an action. The model sees Output, which is the cause unless the tool has answered.
type Acted struct {
	Output string
	Images []event.Image
	Failed bool // the tool's answer is an error
	Ending Ending
}

func (r Acted) record(t *tx, work Work) {
	if work.Kind != RunAction && work.Kind != StartChild && work.Kind != FollowChild {
		return
	}
	call := t.Turn.Call(work.ID)
	result := event.Input{Text: r.Output, Images: r.Images}
	switch {
	case call.Child.Created && (r.Failed || r.Ending != Answered):
		t.endChildUnreported(call, r.Output)
	case result.Size() > MaxTextBytes || len(r.Images) > maxImages:
		t.giveUp(call, fmt.Sprintf("The call ran, but its result exceeds %d MiB or %d images, and was dropped.", MaxTextBytes>>20, maxImages))
	case r.Ending == AnswerLost:
		t.loseAnswer(call, "This call gave no answer: "+r.Output)
	case r.Ending == DidNotRun && call.CutShort:
		t.loseAnswer(call, secondRunFailed+r.Output)
	case r.Ending == DidNotRun:
		t.endUnrun(call, r.Output)
	case r.Failed && call.CutShort && !call.readOnly():
		// This run may have failed before it reached whatever the first run changed.
		t.giveUp(call, secondRunFailed+r.Output)
	default:
		t.endWithAnswer(call.Item, result, r.Failed)
	}
}

// endWithAnswer ends a call with what its tool gave.
func (t *tx) endWithAnswer(item event.Item, result event.Input, failed bool) {
	switch {
	case len(result.Images) == 0:
	case checkInput(event.Input{Images: result.Images}) != nil:
		result.Text += "\n[The result's images were dropped: each needs data, and a media type such as image/png.]"
	case int64(result.Size()) > t.env.Room/2:
		result.Text += "\n[The result's images were dropped: the host's memory limit leaves no room for them.]"
	default:
		item.Images = result.Images
	}
	if failed {
		t.endItem(item, event.Failed, Clean(result.Text, MaxNameBytes), t.fitResult(result.Text))
	} else {
		t.endItem(item, event.Completed, "", t.fitResult(result.Text))
	}
}

// endUnrun ends a call that was permitted, and is known to have had no effect.
func (t *tx) endUnrun(call *OpenCall, cause string) {
	item := call.Item
	item.NoEffect = true
	t.endItem(item, event.Failed, Clean(cause, MaxNameBytes), t.fitResult("This call did not run: "+cause))
}

// loseAnswer runs a call again after a wait, if that is safe and it has runs left.
func (t *tx) loseAnswer(call *OpenCall, cause string) {
	if !call.Item.Call.Effect.Repeatable() || call.Losses+1 >= maxRuns {
		t.giveUp(call, cause)
		return
	}
	t.beginWaitOf(call, event.WaitBegan{For: event.ForRetry, Due: dueAfter(t.env.Now, t.backoff(call.Losses)), Reason: cause, Lost: true})
}

// giveUp deals with a call that has started, has no answer and will not simply be run again.
func (t *tx) giveUp(call *OpenCall, cause string) {
	switch wanted := call.Item.Call; {
	case call.readOnly():
		t.endCall(call, event.Failed, Clean(cause, MaxNameBytes), t.fitResult(cause))
	case wanted.Reconciles && !call.isChild():
		due := dueAfter(t.env.Now, event.Milliseconds(wanted.SettleMs))
		t.beginWaitOf(call, event.WaitBegan{For: event.ForRetry, Due: due, Reason: cause, Lost: true, Reconcile: true})
	default:
		t.endUnknown(call.Item, cause)
	}
}

func (t *tx) endUnknown(item event.Item, cause string) {
	item.OutcomeUnknown = true
	t.endItem(item, event.Failed, "its outcome is unknown", asSentence(Clean(cause, MaxNoteBytes))+" "+outcomeUnknown)
}

// asSentence ends text with a full stop, which an error's message lacks.
func asSentence(text string) string { return strings.TrimRight(text, ". \n") + "." }

// refuse ends a call that may not run. If it has run before, the model must not be told that it did not.
func (t *tx) refuse(call *OpenCall, status event.Status, failure, result string) {
	if call.inDoubt() {
		t.endUnknown(t.stoppedItem(call), "An earlier run of this call gave no answer, and it was not run again: "+failure)
	} else {
		t.endCall(call, status, failure, result)
	}
}

// stopCall ends a call because its turn does.
func (t *tx) stopCall(call *OpenCall, status event.Status, reason string) {
	t.endWaitOf(call)
	ended := "The turn ended (" + reason + ") "
	switch {
	case call.inDoubt():
		t.endItem(t.stoppedItem(call), status, reason, ended+"while this call was running. Its outcome is unknown, and it was not run again.")
	case call.mayHaveRun(), call.Slept, call.Deferred:
		t.endCall(call, status, reason, ended+"before this call had a result.")
	default:
		t.endCall(call, status, reason, ended+"before this call ran.")
	}
}
