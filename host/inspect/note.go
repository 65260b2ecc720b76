package inspect

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// noteOn puts into words an event that is no item, and that a reader of the transcript should know of. For any other it returns nothing.
func noteOn(e event.Event) badge {
	switch e := e.(type) {
	case *event.TurnSuspended:
		if e.Crash {
			return badge{bad, "The host died, and another took the turn over."}
		}
		return badge{quiet, "The host stopped, and handed the turn over."}
	case *event.ApprovalResolved:
		return noteOnDecision(e)
	case *event.PromptSettled:
		return noteOnAnswer(e)
	case *event.CallResolved:
		return noteOnFinding(e)
	case *event.RetryScheduled:
		return badge{waiting, fmt.Sprintf("Attempt %d failed, and the next follows in %s: %s", e.Attempt, duration(e.DelayMs), e.Reason)}
	case *event.TurnEnded:
		if e.Error != nil {
			return badge{bad, "The turn failed: " + e.Error.Message}
		}
	case *event.CommandReceived:
		if verb := personalVerbs[e.Method]; verb != "" && e.By != "" {
			return badge{quiet, e.By + " " + verb}
		}
	case *event.ModeChanged:
		return badge{quiet, fmt.Sprintf("The mode changed from %s to %s.", e.Previous, e.Mode)}
	case *event.SessionForked:
		return badge{quiet, "This session was forked here from " + e.Source.String() + "."}
	case *event.Custom:
		return badge{quiet, e.Type + " " + event.Cut(string(e.Value), maxExcerptBytes)}
	}
	return badge{}
}

// personalVerbs has the commands whose own events do not name the person who gave them.
var personalVerbs = map[event.Method]string{
	host.RetryTurn{}.Method(): "asked for a retry.", host.Cancel{}.Method(): "asked to cancel.", host.Withdraw{}.Method(): "asked to cancel.",
}

func noteOnDecision(e *event.ApprovalResolved) badge {
	who := cmp.Or(e.By, "A person")
	if !isSet(e.Command) {
		who = "Policy"
	}
	switch {
	case e.Expired:
		return badge{quiet, "The approval expired before anybody decided."}
	case e.Decision == event.Abort:
		return badge{quiet, withDetail(who+" rejected the call", e.Feedback)}
	case e.Decision == event.ApprovedForSession:
		return badge{good, who + " approved the call, and its tool for the rest of the session."}
	case e.Args != "":
		return badge{good, who + " approved the call, with edited arguments."}
	}
	return badge{good, who + " approved the call."}
}

func noteOnAnswer(e *event.PromptSettled) badge {
	who := cmp.Or(e.By, "A person")
	switch {
	case e.Expired:
		return badge{quiet, "The question expired before anybody answered."}
	case e.Outcome == event.Answered:
		return badge{good, who + " answered the question."}
	case e.Outcome == event.Declined:
		return badge{quiet, withDetail(who+" declined to answer", e.Reason)}
	}
	return badge{quiet, "The turn ended before anybody answered."}
}

func noteOnFinding(e *event.CallResolved) badge {
	who := map[event.Resolver]string{event.ByPerson: cmp.Or(e.By, "A person") + " found", event.ByResult: "A late result showed", event.ByTool: "The tool found"}[e.Resolver]
	switch {
	case e.Overrides:
		return badge{bad, fmt.Sprintf("%s that %s did happen after all. Check whether it has been repeated since.", who, e.Call.Tool)}
	case e.Call.Standing == event.Happened:
		return badge{good, withDetail(fmt.Sprintf("%s that %s happened", who, e.Call.Tool), e.Result)}
	}
	return badge{quiet, fmt.Sprintf("%s that %s did not happen.", who, e.Call.Tool)}
}

func withDetail(text, detail string) string {
	if detail == "" {
		return text + "."
	}
	return text + ": " + event.Cut(detail, maxExcerptBytes)
}
