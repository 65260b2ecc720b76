package adapter

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// NoticeKinds are the events that a user is told of, though they are no items: see [WaitInWords], [ResolutionInWords] and [ReplacementInWords].
var NoticeKinds = []event.Kind{new(event.WaitBegan).Kind(), new(event.CallResolved).Kind(), new(event.TurnsReplaced).Kind()}

// ReplacementInWords follows the turns that have been replaced.
const ReplacementInWords = "An earlier message was edited, or its answer asked for again. The next turn replaces that one and all since, and the model no longer sees those."

// WaitInWords says what a turn or a call waits for.
func WaitInWords(wait *event.WaitBegan) string {
	var text string
	switch {
	case wait.For == event.ForCall && wait.Due == 0:
		text = "Waiting for the call's result"
	case wait.For == event.ForCall:
		text = "Waiting for the call's result, until " + TimeInWords(wait.Due)
	case wait.For == event.ForTimer:
		text = "Sleeping until " + TimeInWords(wait.Due)
	case wait.Reconcile:
		text = "The call gave no answer. Its tool is asked what happened at " + TimeInWords(wait.Due)
	default:
		text = "Waiting to try again at " + TimeInWords(wait.Due)
	}
	if wait.Reason == "" {
		return text + "."
	}
	return fmt.Sprintf("%s (%s).", text, wait.Reason)
}

// ResolutionInWords says what became of a call whose outcome was unknown.
func ResolutionInWords(resolved *event.CallResolved) string {
	finding := "did happen"
	if resolved.Call.Standing == event.NotHappened {
		finding = "did not happen"
	}
	source := "a person"
	switch {
	case resolved.Resolver == event.ByResult:
		source = "its own late result"
	case resolved.Resolver == event.ByTool:
		source = "its tool"
	case resolved.By != "":
		source = resolved.By
	}
	text := fmt.Sprintf("The earlier call of %s %s, according to %s.", resolved.Call.Tool, finding, source)
	if resolved.Overrides {
		text += " It was said before not to have happened, so check whether it was made again."
	}
	if resolved.Result != "" {
		text += " Its result: " + event.Cut(resolved.Result, fold.MaxNoteBytes)
	}
	return text
}

// TimeInWords gives a due time to the second. The user's zone is not known.
func TimeInWords(t event.Time) string { return t.Time().Format("2006-01-02 15:04:05 UTC") }
