package fold

import "github.com/refold/refold/eventlog/event"

// Succeeded reports whether the tool answered, and with no error.
func (r Acted) Succeeded() bool { return r.Ending == Answered && !r.Failed }

// Late returns the command for a success that came too late to be recorded as a report. Submit it under [LateResultFor].
// That the call happened matters more than its result, so what no session would take of that is left out.
func (r Acted) Late(call event.ID) CompleteCall {
	command := CompleteCall{Call: call, Result: Clean(r.Output, MaxTextBytes), Images: r.Images}
	if command.validate() != nil {
		command.Images = nil
	}
	return command
}

// isLateResult reports whether a host is passing on what its own tool did. That is a fact, whatever the session's mode has become.
func (in Intake) isLateResult() bool {
	complete, ok := in.command.(CompleteCall)
	return ok && in.id == LateResultFor(complete.Call)
}
