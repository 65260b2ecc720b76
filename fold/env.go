package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// MaxLinger is the longest that calls wait for a stopped one to return.
const MaxLinger = 10 * event.Second

// Env is everything outside the state that a decision may depend on.
type Env struct {
	Now       event.Time
	Policy    Policy
	Ancestors Ancestors

	// Continues and Pool are recorded with each turn that is admitted.
	Continues bool
	Pool      string
	// Serves lists the pools beside Pool whose turns this host runs.
	Serves []string

	Sinks Sinks

	// Unattended says that nobody is there to ask, so the guard refuses a call that it would ask about.
	Unattended bool
	// ApprovalTimeout, if set, is how long a person has to answer a request, unless its call states another time.
	ApprovalTimeout event.Duration
	// RetryFor is how long an outage is waited out. Without it, only [QuickRetries] are made.
	RetryFor event.Duration

	// Lingering says that a stopped call which may have an effect has not returned yet, so no call is
	// permitted. The host clears it when that call's late result is stored, or after [MaxLinger].
	Lingering bool
	// AdmitSuspect asks the host to let a [State.Suspect] run. The host agrees if it has admitted
	// this session already, or else if it is running at most that many others and none that is alone.
	// While it runs one that is alone, it admits no other. Nil admits all.
	AdmitSuspect func(others int, alone bool) bool
	// StoreFailed says that the session's last host did not crash, but let go because it could not write.
	StoreFailed bool

	// Draining says that the host is leaving or only visiting, so no call is permitted and no turn is launched.
	Draining bool

	// Nonce is random, and new at each load. The ids of tool calls derive from it, so that no
	// two calls share one, even in sessions that have the same id and the same history.
	Nonce event.ID

	// Room is the bytes that the store can still hold. RoomWhenIdle, if set, returns
	// what that will be once every running turn has ended.
	Room         int64
	RoomWhenIdle func() int64

	// Draft returns the text streamed so far into an open message, which the log
	// does not have. Nil means that none is known, as after a crash.
	Draft func(item event.ID) string
}

// checkRoom returns an [*OverloadedError] unless the store can hold size more bytes.
func (e Env) checkRoom(size int64) error {
	if size <= e.Room {
		return nil
	}
	return &OverloadedError{Retryable: e.RoomWhenIdle != nil && size <= e.RoomWhenIdle()}
}

// replyAllowance is how far replies may take a store past its budget, so that a turn which was admitted can usually end.
const replyAllowance = 1 << 20

// ReplyLimit returns the most bytes that one model call may produce.
func (e Env) ReplyLimit() int {
	return int(max(0, min(e.Room, MaxTextBytes-replyAllowance)+replyAllowance))
}

// exceededBy returns the ceiling or the ancestor's mode that does not allow mode, if there is one.
func (e Env) exceededBy(mode event.Mode) (ceiling event.Mode, exceeded bool) {
	if !Allows(e.Policy.Ceiling, mode) {
		return e.Policy.Ceiling, true
	}
	for _, ancestor := range e.Ancestors.Modes {
		if mode != event.DenyUnmatched && !Allows(ancestor, mode) {
			return ancestor, true
		}
	}
	return "", false
}
