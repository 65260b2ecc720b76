package fold

import (
	"cmp"
	"encoding/binary"

	"github.com/refold/refold/eventlog/event"
)

const (
	// QuickRetries is how often any step or call is tried again, whatever [Env.RetryFor] is.
	QuickRetries = 3

	firstRetryDelay = 500 * event.Millisecond
	maxRetryDelay   = 30 * event.Second
	// maxStatedDelay is the longest delay that a server can ask of a host that has no [Env.RetryFor].
	maxStatedDelay = 2 * event.Minute
)

// Postponed says that a step or a call could not be carried out now, and may be later.
// It is the report of a call that did not run. For a model call, it is part of [Replied].
type Postponed struct {
	Patience Patience
	// After is the least time to wait, if a server or the runner has stated one.
	After event.Duration
	// Until is the time of a Scheduled attempt, if that is later than After.
	Until      event.Time
	Reason     string
	HTTPStatus int
	// Kind is that of the turn's failure, if a step is given up. Default: [event.ModelError].
	Kind event.ErrorKind
}

func (p Postponed) Error() string { return p.Reason }

// Patience says for how long something is tried again.
type Patience uint8

// The kinds of patience.
const (
	Outage    Patience = iota // quickly at first, and then for as long as [Env.RetryFor]
	Glitch                    // only [QuickRetries] times
	Scheduled                 // after any time and any number of times, since nothing has failed
)

// nextAttempt returns the wait before what was postponed is tried again, unless it is time to give up.
func (t *tx) nextAttempt(p Postponed, failures Failures) (wait event.WaitBegan, ok bool) {
	wait = event.WaitBegan{For: event.ForRetry, Reason: Clean(p.Reason, MaxNameBytes), Failed: p.Patience != Scheduled}
	if p.Patience == Scheduled {
		wait.Due = max(dueAfter(t.env.Now, p.After), p.Until)
		return wait, true
	}
	quick := failures.Count < QuickRetries
	left := t.env.RetryFor - event.Milliseconds(int64(t.env.Now-cmp.Or(failures.Since, t.env.Now)))
	delay := max(p.After, t.backoff(failures.Count))
	switch {
	case t.env.RetryFor <= 0:
		ok = quick && p.After <= maxStatedDelay
	case quick:
		ok = p.After <= max(0, left)
	default:
		ok = p.Patience == Outage && p.After < left
		delay = min(delay, left) // The last attempt is made when the time is up.
	}
	wait.Due = dueAfter(t.env.Now, delay)
	return wait, ok
}

// backoff returns the delay after a number of earlier failures.
func (t *tx) backoff(failures int) event.Duration { return t.backoffUpTo(maxRetryDelay, failures) }

func (t *tx) backoffUpTo(most event.Duration, failures int) event.Duration {
	const maxDoublings = 16
	delay := min(firstRetryDelay<<min(max(0, failures), maxDoublings), most)
	return t.jitter(delay/2, delay)
}

// jitter returns a time in a range. It differs from session to session, and is the same on every replay.
func (t *tx) jitter(least, most event.Duration) event.Duration {
	id := t.nextID()
	return least + event.Duration(binary.BigEndian.Uint64(id[8:])%uint64(most-least))
}

func (p Postponed) record(t *tx, work Work) {
	if work.Kind != RunAction {
		return
	}
	call := t.Turn.Call(work.ID)
	wait, ok := t.nextAttempt(p, call.Failures)
	switch {
	case ok:
		t.beginWaitOf(call, wait)
	case call.CutShort:
		t.giveUp(call, secondRunFailed+p.Reason)
	default:
		t.endUnrun(call, p.Reason)
	}
}

// postponeStep has a model call wait for its next attempt. What it had streamed ends failed.
func (t *tx) postponeStep(work Work, p Postponed, wait event.WaitBegan) {
	if work.Kind == CallModel && wait.Failed {
		attempt := t.Failures.Count + 1
		Retrying{
			Attempt: attempt, MaxAttempts: max(attempt, QuickRetries) + 1, DelayMs: int64(wait.Due - t.env.Now),
			Reason: p.Reason, HTTPStatus: p.HTTPStatus,
		}.record(t, work)
	}
	t.beginWait(wait)
}

// beginWait has all that is under way wait.
func (t *tx) beginWait(wait event.WaitBegan) {
	if t.Turn != nil {
		t.endMessages(event.Failed, wait.Reason)
	}
	wait.Turn = t.turnUnderWay()
	t.emit(&wait)
}

// turnUnderWay returns the running turn, or else the one that the running compaction follows.
func (s *State) turnUnderWay() event.ID {
	if s.Turn != nil {
		return s.Turn.ID
	}
	return s.Compaction.Turn
}

// RunnerFailed returns the events of a load whose runner could not be built. The turn waits for
// another attempt, and fails once [Env.RetryFor] has passed. No call may have been permitted since [Recover].
func RunnerFailed(s *State, cause string, env Env) []event.Event {
	t := &tx{State: s, env: env}
	for t.readyToReconcile() != nil {
		t.emit(&event.CallReconciled{Item: t.readyToReconcile().Item, Finding: event.CannotTell})
	}
	if t.Turn == nil || !t.Working() {
		return t.events
	}
	if wait, ok := t.nextAttempt(Postponed{Reason: cause}, t.Failures); ok && t.canHoldAll() {
		t.beginWait(wait)
	} else {
		t.fail(&event.TurnError{Kind: event.EnvironmentError, Message: Clean(cause, MaxNoteBytes), Retryable: true})
	}
	return t.events
}

// RetryTurn starts a turn that carries on the last one, which must have failed. It has no prompt of
// its own, and the guard takes it for the same turn. Its id is the command's, and is the ack's Subject.
type RetryTurn struct {
	Turn event.ID `json:"turn"` // if set, the last turn must be this one
	By   string   `json:"by"`   // who asks, for the log
}

// Method implements [Command].
func (RetryTurn) Method() event.Method { return "turn/retry" }
func (c RetryTurn) payload() []byte    { return encode(c) }
func (c RetryTurn) person() string     { return c.By }
func (RetryTurn) validate() error      { return nil }

func (c RetryTurn) decide(t *tx, id event.ID) event.CommandSettled {
	last := t.Header.LastTurn
	if t.Unfinished() || last == nil || last.Terminal != event.Failed || c.Turn != (event.ID{}) && c.Turn != last.Turn {
		return event.CommandSettled{Outcome: event.NotFailed}
	}
	if t.Header.Call != (event.ID{}) && last.Turn == ChildTurnFor(t.Header.Call) {
		return event.CommandSettled{Outcome: event.NotFailed} // Its parent has been told of the failure, and has moved on.
	}
	turn := event.TurnQueued{Turn: id, Retries: last.Turn}
	turn.Continues, turn.Pool = t.sender.placePrompt(t.State)
	return t.launchOrQueue(turn)
}
