package fold

import (
	"bytes"

	"github.com/refold/refold/eventlog/event"
)

// ForkOf asks for a new session with the history of Source.
type ForkOf struct {
	Open
	Source event.ID
	Turn   event.ID // the last turn to keep; default: all that have ended
}

func (r ForkOf) signature() event.Signature {
	return r.sign(methodFork, openIdentity{Session: r.Source, Turn: r.Turn})
}

// CheckRetry returns nil if this is a retry of the fork that made s, and a [*Rejection] if not.
func (r ForkOf) CheckRetry(s *State) error { return s.checkMadeBy(r.Command, r.signature()) }

// Fork turns cut, the state of the source at an idle position, into the state
// of its fork, and returns the commit that does so. The fork takes its pins,
// model and mode from source as it is now. If the source is pruned, base is its checkpoint.
func Fork(cut *State, source *Header, base *event.Checkpoint, r ForkOf, env Env) ([]event.Event, error) {
	if _, _, seen := cut.Ledger.find(r.Command); seen {
		return nil, &Rejection{Command: r.Command, Reason: event.CommandIDConflict}
	}
	statedPins, err := r.pinsToAdd(source.Pins, source.Parent != event.ID{})
	if err != nil {
		return nil, err
	}
	pinnedSinceCut, _ := comparePins(cut.Header.Pins, source.Pins.statements())
	t := &tx{State: cut, env: env}
	t.beginFork(base, r)
	t.pin(append(pinnedSinceCut, statedPins...))
	t.setModeUnderCeiling(source.Mode.Mode, r.Open)
	t.changeModel(r.model(source.Model))
	t.configure(r.settings())
	t.enrolSinks()
	t.emit(&event.CommandSettled{Command: r.Command, Outcome: event.Accepted})
	return t.events, nil
}

// guardForCopy returns the guard that a fork of the session takes. A fork hears
// from none of its source's children, so the call of each that has not reported is unknown.
func (s *State) guardForCopy() event.Guard {
	guard := s.Guard
	for _, call := range s.Unsettled {
		if call.isChild() {
			guard = withPastCall(guard, call.asUnknown())
		}
	}
	guard.Turn = event.ID{}
	return guard
}

// CopyGuard gives a fork the guard that its source has now, which may know of more than it did at the cut. It must be part of the commit of [Fork].
func CopyGuard(fork, source *State, env Env) []event.Event {
	t := &tx{State: fork, env: env}
	t.replaceGuard(source.guardForCopy())
	return t.events
}

func (t *tx) replaceGuard(guard event.Guard) {
	if !bytes.Equal(encode(guard), encode(t.guardForCopy())) {
		t.emit(&event.EffectsGuarded{Guard: guard, Replaces: true})
	}
}

// beginFork gives the log its new identity, and receives the fork's command.
func (t *tx) beginFork(base *event.Checkpoint, r ForkOf) {
	forked := &event.SessionForked{
		Session: SessionFor(r.Command), Source: r.Source, Command: r.Command, Cut: t.Header.Seq, Explicit: r.Turn != event.ID{}, Client: r.client(),
	}
	if base != nil {
		t.emit(base)
	}
	t.emit(forked)
	t.emit(&event.CommandReceived{Command: r.Command, Method: methodFork, Signature: r.signature()})
}
