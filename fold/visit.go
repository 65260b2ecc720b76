package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// A visit is how a host that may not run a stored session decides a command for it. The host takes the
// lease, stores one commit and lets go. Its own policy and settings play no part, and nothing starts.

var errVisitCannotAnswer = &InvalidError{"the turn", "does not outlive its host, so only a host with a runner can answer it: resume the session there"}

// Visit is [Decide] for a session that no host has loaded. The intake must have a [Sender].
// If it returns no events, s may have changed all the same, and must be thrown away.
func Visit(s *State, in Intake, env Env) (Ack, []event.Event, error) {
	t := beginVisit(s, env)
	ack, decided, err := Decide(s, in, t.env)
	switch {
	case len(decided) == 0:
		return ack, nil, err
	case s.Turn != nil && !s.Turn.Continues && s.Working():
		return Ack{}, nil, errVisitCannotAnswer
	}
	t.events = append(t.events, decided...)
	t.handOverTurn()
	return ack, t.events, err
}

// VisitToClose is [Shutdown] for a session that no host has loaded.
func VisitToClose(s *State, env Env) []event.Event {
	t := beginVisit(s, env)
	t.stop(event.Cancelled, reasonShutdown)
	return t.events
}

func beginVisit(s *State, env Env) *tx {
	env.Draining, env.Policy = true, Policy{Ceiling: event.AllowAll}
	t := &tx{State: s, env: env}
	if s.hostDiedWorking() {
		t.settleCrash()
	}
	return t
}
