package fold

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// CallError reports a result or a resolution that does not fit its call. Nothing was recorded.
type CallError struct {
	Problem CallProblem `json:"problem"`
	Call    event.ID    `json:"call"`
	Detail  string      `json:"detail"`
}

// CallProblem is what is wrong with a result or a resolution.
type CallProblem string

// The problems of results and resolutions.
const (
	CallNotFound        CallProblem = "callNotFound"        // no call with that key awaits a result
	CallAlreadyEnded    CallProblem = "callAlreadyEnded"    // it has its result
	CallExpired         CallProblem = "callExpired"         // it is too late for this result
	CallNotUnknown      CallProblem = "callNotUnknown"      // there is nothing to resolve
	CallAlreadyResolved CallProblem = "callAlreadyResolved" // in the other way
)

func (e *CallError) Error() string { return fmt.Sprintf("call %s: %s", e.Call, e.Detail) }

// CompleteCall gives a call that has started its result. That is how a job answers a deferred
// call, which it may do before the tool has returned. If the call has ended with its outcome
// unknown, a success resolves that, and the ack's Outcome is [event.Late].
type CompleteCall struct {
	Call   event.ID      `json:"call"` // its key, which is its item's id
	Result string        `json:"result"`
	Images []event.Image `json:"images"`
	Failed bool          `json:"failed"` // Result is the job's error
	By     string        `json:"by"`     // who gives the result, for the log
}

// LateResultFor returns the id under which a host submits a success that its own tool returned too late.
func LateResultFor(call event.ID) event.ID { return event.Derive(call, "late result") }

// Method implements [Command].
func (CompleteCall) Method() event.Method  { return "call/complete" }
func (c CompleteCall) payload() []byte     { return encode(c) }
func (c CompleteCall) person() string      { return c.By }
func (CompleteCall) freesRoom(*State) bool { return true }
func (c CompleteCall) result() event.Input { return event.Input{Text: c.Result, Images: c.Images} }

func (c CompleteCall) clone() Command {
	c.Images = c.result().Clone().Images
	return c
}

func (c CompleteCall) validate() error {
	err := cmp.Or(checkID("the call", c.Call), checkText("the result", c.Result, MaxTextBytes))
	if err == nil && len(c.Images) > 0 {
		return checkInput(c.result())
	}
	return err
}

func (c CompleteCall) admitAt(s *State, now event.Time) error {
	refuse := func(problem CallProblem, detail string) error { return &CallError{problem, c.Call, detail} }
	const tooLate = "it is too late for this result: after a call's deadline, only a success is taken, and only if its outcome is unknown"
	if call := s.openCall(c.Call); call != nil && call.awaitsResult() {
		overdue := call.Wait != nil && call.Wait.Kind == event.ForCall && isDue(call.Wait.Due, now)
		if overdue && (c.Failed || call.readOnly()) {
			return refuse(CallExpired, tooLate)
		}
		return nil
	}
	switch standing := s.standingOf(c.Call); {
	case standing == event.Happened, s.Ledger.isResolved(c.Call):
		return refuse(CallAlreadyEnded, "it already has its result, and keeps that one")
	case standing != event.Unknown && standing != event.NotHappened:
		return refuse(CallNotFound, "no call of this session awaits a result under that key: check the session and the key")
	case c.Failed:
		return refuse(CallExpired, tooLate)
	}
	return nil
}

func (c CompleteCall) decide(t *tx, id event.ID) event.CommandSettled {
	if call := t.openCall(c.Call); call != nil && call.Wait != nil && isDue(call.Wait.Due, t.env.Now) {
		t.wake(call)
	}
	if call := t.openCall(c.Call); call != nil {
		if t.Turn.waitsFor(c.Call) {
			t.closeRequest("its result came") // Nobody need approve another run.
		}
		t.endWaitOf(call)
		item := call.Item
		item.Command = id
		t.endWithAnswer(item, c.result(), c.Failed)
		return event.CommandSettled{Outcome: event.Accepted, Subject: c.Call}
	}
	if i := pastCallIndex(t.Guard, c.Call); i >= 0 {
		t.resolve(t.Guard.Calls[i], event.Happened, event.CallResolved{Resolver: event.ByResult, Result: c.Result, By: c.By})
	}
	return event.CommandSettled{Outcome: event.Late, Subject: c.Call}
}

// ResolveCall records what a person has found out about a call whose outcome is unknown, and
// the model is told. If it did not happen, it may be made again. If it did, only an equal call still asks.
type ResolveCall struct {
	Call     event.ID `json:"call"`
	Happened bool     `json:"happened"`
	Result   string   `json:"result"` // what came of it, if it happened
	By       string   `json:"by"`     // who resolves it, for the log
}

// Method implements [Command].
func (ResolveCall) Method() event.Method { return "call/resolve" }
func (c ResolveCall) payload() []byte    { return encode(c) }
func (c ResolveCall) person() string     { return c.By }

func (c ResolveCall) validate() error {
	if c.Result != "" && !c.Happened {
		return &InvalidError{"a call that did not happen", "has no result"}
	}
	return cmp.Or(checkID("the call", c.Call), checkText("the result", c.Result, MaxTextBytes))
}

func (c ResolveCall) standing() event.Standing {
	if c.Happened {
		return event.Happened
	}
	return event.NotHappened
}

func (c ResolveCall) admit(s *State) error {
	switch standing := s.standingOf(c.Call); {
	case standing != event.Unknown && standing != event.Happened && standing != event.NotHappened:
		return &CallError{CallNotUnknown, c.Call, "this session has no such call with an unknown outcome: list those that it has"}
	case s.madeForParent(s.Guard.Calls[pastCallIndex(s.Guard, c.Call)]):
		return &CallError{CallNotUnknown, c.Call, fmt.Sprintf("a child's calls are resolved in its parent, session %s", s.Header.Parent)}
	case standing != event.Unknown && standing != c.standing():
		return &CallError{CallAlreadyResolved, c.Call, "it is already resolved: it " + standingInWords[standing]}
	}
	return nil
}

func (c ResolveCall) decide(t *tx, _ event.ID) event.CommandSettled {
	past := t.Guard.Calls[pastCallIndex(t.Guard, c.Call)]
	if past.Standing == c.standing() {
		return event.CommandSettled{Outcome: event.Noop, Subject: c.Call}
	}
	t.resolve(past, c.standing(), event.CallResolved{Resolver: event.ByPerson, Result: c.Result, By: c.By})
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Call}
}

// standingOf returns what the guard knows of a call, or "".
func (s *State) standingOf(item event.ID) event.Standing {
	if i := pastCallIndex(s.Guard, item); i >= 0 {
		return s.Guard.Calls[i].Standing
	}
	return ""
}

// resolve logs that a past call did or did not happen.
func (t *tx) resolve(past event.PastCall, standing event.Standing, resolved event.CallResolved) {
	resolved.Overrides = past.Standing == event.NotHappened
	resolved.Result = t.fitResult(resolved.Result)
	past.Standing = standing
	resolved.Call = past
	t.emit(&resolved)
}
