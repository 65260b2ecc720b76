package fold

import (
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
	t.emit(&event.CommandSettled{Command: r.Command, Outcome: event.Accepted})
	return t.events, nil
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
