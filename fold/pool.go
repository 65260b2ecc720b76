package fold

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// This file says which hosts may run a session's work, and when one should load or keep it.
//
// Only the hosts of a named pool run its turns. An unnamed pool says only who carries
// a turn on without being asked: any host with a runner does so for a client.

// UnnamedPoolPrefix begins the pool of a service that names none.
const UnnamedPoolPrefix = "unnamed:"

func isUnnamedPool(pool string) bool { return strings.HasPrefix(pool, UnnamedPoolPrefix) }
func isNamedPool(pool string) bool   { return pool != "" && !isUnnamedPool(pool) }

// PoolError reports a session whose unfinished work is another pool's. Nothing was recorded.
type PoolError struct {
	Session event.ID
	Pool    string
}

func (e *PoolError) Error() string {
	return fmt.Sprintf("session %s has unfinished work in the pool %q: use a host of that pool or one that adopts it, or wait for that work to end, or cancel it",
		e.Session, e.Pool)
}

func (e Env) serves(pool string) bool { return pool == e.Pool || slices.Contains(e.Serves, pool) }

// Holding returns env for the host that has just loaded or made s. That host
// also runs the turns of the session's present pool, unless that pool is named.
// A host of no pool is passing through, so it leaves a service's later turns to that service.
func (e Env) Holding(s *State) Env {
	isPassingThrough := e.Pool == "" && !s.Unfinished()
	if pool := s.Pool(); !isNamedPool(pool) && !e.serves(pool) && !isPassingThrough {
		e.Serves = append(slices.Clip(e.Serves), pool)
	}
	return e
}

// Pool returns the pool of the turn that the next load will carry on or start, or else that of the last turn.
func (s *State) Pool() string {
	switch {
	case s.Turn != nil && (s.Turn.Continues || !s.hostDiedWorking()):
		return s.Turn.Pool
	case len(s.Queue) > 0:
		return s.Queue[0].Pool
	}
	return s.Header.Pool
}

// isAnotherPools reports whether the session is in a named pool that env's host does not serve.
func (s *State) isAnotherPools(env Env) bool { return isNamedPool(s.Pool()) && !env.serves(s.Pool()) }

// CheckPool returns a [*PoolError] unless env's host may load the session.
func (s *State) CheckPool(env Env) error {
	if s.Unfinished() && s.isAnotherPools(env) {
		return &PoolError{s.Header.Session, s.Pool()}
	}
	return nil
}

// LoadsFor reports whether a host with a runner loads the stored session to decide a command. Otherwise it makes a [Visit].
func (s *State) LoadsFor(in Intake, env Env) bool {
	switch {
	case s.CheckPool(env) != nil, s.isParentsToRun(env):
		return false
	case in.IsPrompt():
		return true
	}
	return !s.isAnotherPools(env)
}

// isParentsToRun reports whether the session's parent waits for it. The parent's host then loads it, so that the two stay together.
func (s *State) isParentsToRun(env Env) bool {
	return s.Header.Call != event.ID{} && s.Header.Turns == 0 && !env.Ancestors.CallEnded
}

// NeedsAnotherHost reports whether the next turn is for a pool that env's host does not serve. That host must then let the session go.
func (s *State) NeedsAnotherHost(env Env) bool {
	return !s.Busy() && len(s.Queue) > 0 && !env.serves(s.Queue[0].Pool)
}

// Due returns the time from which a host can make progress by loading the session, or zero if none can.
// For work that waits for nothing it is the earliest of all times, so that no host's clock can put that off.
func (s *State) Due() event.Time { return earlier(s.workDue(), s.deliveryDue()) }

// workDue is [State.Due] for all but deliveries.
func (s *State) workDue() event.Time {
	hasWorkBetweenTurns := s.Turn == nil && (len(s.Queue) > 0 || s.Compaction != nil || s.CompactionWanted != event.ID{})
	if s.Turn != nil && s.Working() || hasWorkBetweenTurns || s.isSettling() {
		return 1
	}
	return s.Deadline()
}

// Interest is why a host that has been given no command would load a stored session.
type Interest uint8

// The interests.
const (
	Adopting Interest = iota // it carries on the work of its own pools
	Watching                 // a caller subscribes
	Awaiting                 // a caller waits for a turn's end
	Running                  // it runs the parent's call that the session carries out, or was running the session itself
)

// NeedsHost reports whether env's host, which has a runner, should load the session if no other has it.
func (s *State) NeedsHost(why Interest, env Env) bool {
	due, pool := s.workDue(), s.Pool()
	switch {
	case why == Adopting && s.needsHostToDeliver(env):
		return !s.isParentsToRun(env) || !isDue(due, env.Now)
	case s.isParentsToRun(env) && why != Running:
		return false
	case due == 0, s.isAnotherPools(env):
		return false
	case due == s.Deadline() && due > env.Now && !s.NeedsOwnTimer(env):
		return false
	case why == Awaiting, why == Running:
		return true
	case why == Watching && pool == "":
		return s.Busy() || len(s.Queue) > 0 && s.Queue[0].Continues
	}
	return pool != "" && env.serves(pool)
}

// HasContinuingWork reports whether the running turn, or else the next one, outlives its host.
func (s *State) HasContinuingWork() bool {
	if s.Turn != nil {
		return s.Turn.Continues
	}
	return len(s.Queue) > 0 && s.Queue[0].Continues
}

// MayUnload reports whether nothing would be lost or delayed if env's host let the session go.
func (s *State) MayUnload(env Env) bool { return s.isAtRest(env) && !s.staysToDeliver(env) }

// isAtRest is [State.MayUnload] for all but deliveries.
func (s *State) isAtRest(env Env) bool {
	if s.Busy() || len(s.Queue) > 0 {
		return s.Parked(env)
	}
	return !s.isSettling() && !s.NeedsOwnTimer(env)
}
