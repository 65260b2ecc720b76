package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// A wait is a logged fact: what cannot go on, and when that falls due. Every decision
// ends the waits that are due at [Env.Now], so a host only has to call [Launch] at [State.Deadline].

// Wait is something that a session waits for.
type Wait struct {
	Kind event.WaitKind `json:"kind"`
	// ID is that of the approval, the prompt or the call. If a whole step waits, it is the turn's.
	ID     event.ID   `json:"id"`
	Began  event.Time `json:"began"`
	Due    event.Time `json:"due"` // zero if only an answer ends it
	Reason string     `json:"reason"`
}

// Waits returns all that the running turn or compaction waits for. What needs a person comes first.
func (s *State) Waits() (waits []Wait) {
	if request := s.Waiting(); request != nil {
		waits = append(waits, request.wait())
	}
	if s.Wait != nil {
		waits = append(waits, *s.Wait)
	}
	if s.Turn != nil {
		for i := range s.Turn.Calls {
			if wait := s.Turn.Calls[i].Wait; wait != nil {
				waits = append(waits, *wait)
			}
		}
	}
	return waits
}

// Deadline returns when the first of the session's waits falls due, or zero if none does.
func (s *State) Deadline() (earliest event.Time) {
	for _, wait := range s.Waits() {
		if isRequest := wait.Kind == event.ForApproval || wait.Kind == event.ForQuestion; !isRequest || s.keepsOwnDeadlines() {
			earliest = earlier(earliest, wait.Due)
		}
	}
	for i := range s.Unsettled {
		earliest = earlier(earliest, s.Unsettled[i].Due)
	}
	return earliest
}

// NeedsOwnTimer reports whether the session has a deadline for which no pool would load it. Its host must then keep it loaded.
func (s *State) NeedsOwnTimer(env Env) bool {
	pool := s.Pool()
	return s.Deadline() != 0 && (pool == "" || isUnnamedPool(pool) && pool != env.Pool)
}

// keepsOwnDeadlines reports whether requests expire here. A child's expire in its parent, where they are answered.
func (s *State) keepsOwnDeadlines() bool { return !s.runsParentsCall() }

func isDue(due, now event.Time) bool { return due != 0 && due <= now }

// dueAfter returns the time that is d after now. It is at least a millisecond later, so that no commit both begins and ends a wait.
func dueAfter(now event.Time, d event.Duration) event.Time {
	return now + event.Time(max(1, d.Milliseconds()))
}

// requestDue returns when a request about a call expires, or zero if it does not.
func (t *tx) requestDue(call *event.Call, warning *event.Warning) event.Time {
	timeout := t.env.ApprovalTimeout
	if call.ApprovalTimeoutMs > 0 {
		timeout = event.Milliseconds(call.ApprovalTimeoutMs)
	}
	if warning != nil && (timeout <= 0 || timeout > guardedApprovalTimeout) {
		timeout = guardedApprovalTimeout
	}
	if timeout <= 0 {
		return 0
	}
	return dueAfter(t.env.Now, timeout)
}

// requestExpired reports whether the pending request is past its due time, whether or not that is logged yet.
func (s *State) requestExpired(now event.Time) bool {
	request := s.Waiting()
	return request != nil && isDue(request.wait().Due, now) && s.keepsOwnDeadlines()
}

// endDueWaits ends each wait whose time has come. It depends on no host's policy and starts nothing, so a draining host does it too.
func (t *tx) endDueWaits() {
	if t.env.Draining && t.Turn != nil && !t.Turn.Continues {
		return // The turn would then have work, and no host could take that up.
	}
	if t.Wait != nil && isDue(t.Wait.Due, t.env.Now) {
		t.endWait()
	}
	for i := range t.Unsettled {
		if call := &t.Unsettled[i]; isDue(call.Due, t.env.Now) {
			t.emit(&event.WaitEnded{Turn: call.Turn, Item: call.Item})
		}
	}
	if t.Turn == nil {
		return
	}
	t.expireRequestIfDue()
	for t.Turn != nil {
		call := t.Turn.findCall(t.waitIsOver)
		if call == nil {
			return
		}
		t.wake(call)
	}
}

func (t *tx) expireRequestIfDue() {
	if !t.requestExpired(t.env.Now) {
		return
	}
	if request := t.Waiting(); request.Approval != nil {
		t.settleApproval(event.ApprovalResolved{Decision: event.Abort, Expired: true})
	} else {
		t.settlePrompt(event.PromptSettled{Prompt: request.ID(), Outcome: event.Declined, Reason: reasonExpired, Expired: true})
	}
}

// waitIsOver reports whether a call's wait is due, or is cut short by what the user has said since.
func (t *tx) waitIsOver(call *OpenCall) bool {
	switch {
	case call.Wait == nil:
		return false
	case call.Item.Call.ByClient:
		return len(t.Queue) > 0 || t.Turn.hasUnreadSteer()
	case call.Slept && t.Turn.hasUnreadSteer():
		return true
	}
	return isDue(call.Wait.Due, t.env.Now)
}

func (t *Turn) hasUnreadSteer() bool {
	return slices.ContainsFunc(t.Unread, func(message UserMessage) bool { return message.Steered })
}

// wake ends the wait of a call that nobody has completed. After a retry's wait, the gate sees to the call.
func (t *tx) wake(call *OpenCall) {
	wait := *call.Wait
	t.endWaitOf(call)
	switch {
	case call.isChild():
		// The host follows the child again.
	case call.Item.Call.ByClient:
		t.endCall(call, event.Cancelled, reasonUnanswered, "The user sent a new message, and left this call unanswered.")
		if len(t.Turn.Calls) == 0 && !t.Turn.hasUnreadSteer() {
			t.stop(event.Cancelled, reasonUnanswered) // It makes way for the new prompt.
		}
	case wait.Kind == event.ForCall:
		t.giveUp(call, "No result came before this call's deadline.")
	case wait.Kind == event.ForTimer && isDue(wait.Due, t.env.Now):
		t.endCall(call, event.Completed, "", "The wait is over. It is now "+t.env.Now.String()+".")
	case wait.Kind == event.ForTimer:
		t.endCall(call, event.Completed, "", "The wait ended early, because the user sent a message. It is now "+t.env.Now.String()+".")
	}
}

// endWait ends the wait of all that is under way, if there is one.
func (t *tx) endWait() {
	if t.Wait != nil {
		t.emit(&event.WaitEnded{Turn: t.Wait.ID})
	}
}

// endWaitOf ends the wait of a call, if it has one.
func (t *tx) endWaitOf(call *OpenCall) {
	if call.Wait != nil {
		t.emit(&event.WaitEnded{Turn: t.Turn.ID, Item: call.Item.ID})
	}
}

// beginWaitOf has a call wait.
func (t *tx) beginWaitOf(call *OpenCall, wait event.WaitBegan) {
	wait.Turn, wait.Item, wait.Reason = t.Turn.ID, call.Item.ID, Clean(wait.Reason, MaxNameBytes)
	t.emit(&wait)
}

// WaitReport is a [Deferred], a [Sleeping] or a [Postponed]. A runner returns one as its error.
type WaitReport interface {
	Report
	error
}

// Deferred reports that a tool has handed its call to a job, which will give the result with [CompleteCall].
// The calls after it go on meanwhile. If no result comes within For, the outcome is unknown.
type Deferred struct{ For event.Duration }

func (Deferred) Error() string { return "the call's result will come later" }

func (r Deferred) record(t *tx, work Work) {
	if work.Kind == RunAction {
		t.beginWaitOf(t.Turn.Call(work.ID), event.WaitBegan{For: event.ForCall, Due: dueAfter(t.env.Now, r.For)})
	}
}

// Sleeping reports that a tool has its call end after a time, or sooner at a steer. The calls after it wait too.
type Sleeping struct{ For event.Duration }

func (Sleeping) Error() string { return "the call ends after a sleep" }

func (r Sleeping) record(t *tx, work Work) {
	if work.Kind == RunAction {
		t.beginWaitOf(t.Turn.Call(work.ID), event.WaitBegan{For: event.ForTimer, Due: dueAfter(t.env.Now, r.For)})
	}
}
