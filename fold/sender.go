package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Sender is the host that was given a command for a session that it does not run. It
// travels with the command, so that the command means the same whoever holds the lease.
type Sender struct {
	HasRunner bool
	Continues bool // see [Env.Continues]
	Pool      string
	Adopts    []string

	// Ceiling is "" for a sender that has no runner and states none.
	// Such a sender can give work and narrow a mode, and never widen one.
	Ceiling event.Mode
	// Plugins are what the sender states at every open.
	Plugins PluginOptions
}

// From returns the intake as that of a command which sender was given.
func (in Intake) From(sender *Sender) Intake {
	in.sender = sender
	return in
}

// IsPrompt reports whether the command is a [StartTurn] or a [RetryTurn].
func (in Intake) IsPrompt() bool {
	method := in.command.Method()
	return method == StartTurn{}.Method() || method == RetryTurn{}.Method()
}

// CheckPins returns a [*Rejection] if the sender states a fact that differs from one of the session's pins.
func (from *Sender) CheckPins(s *State, command event.ID) error {
	_, err := from.pinsToAdd(s, command)
	return err
}

// pinsToAdd returns the facts that the sender states and the session has not pinned. A nil sender has none.
func (from *Sender) pinsToAdd(s *State, command event.ID) (Pins, error) {
	if from == nil {
		return nil, nil
	}
	pins, conflict := comparePinsOfOpenSession(s.Header.Pins, from.Plugins.statements())
	if conflict != nil {
		return nil, rejection(command, conflictReason(conflict), conflict)
	}
	return pins, checkLabelCount(s.Header.Pins, pins)
}

// CheckSender returns the error with which the session would refuse a new command for its sender's pins, pool or ceiling.
func (s *State) CheckSender(in Intake) error {
	return cmp.Or(in.sender.CheckPins(s, in.id), s.admitSender(in, Env{}))
}

// admitSender refuses a new command for its sender's pool or ceiling.
func (s *State) admitSender(in Intake, env Env) error {
	if in.sender != nil && reachesModel(in.command) && !in.isLateResult() {
		if err := in.sender.checkMayGiveWork(s, in.command); err != nil {
			return err
		}
	}
	if !in.IsPrompt() {
		return nil
	}
	from := in.senderUnder(env)
	_, pool := from.placePrompt(s)
	for _, busyPool := range s.unfinishedPools() {
		if isNamedPool(busyPool) && busyPool != pool && !slices.Contains(from.Adopts, busyPool) {
			return &PoolError{s.Header.Session, busyPool}
		}
	}
	return nil
}

func (s *State) unfinishedPools() (pools []string) {
	if s.Turn != nil {
		pools = append(pools, s.Turn.Pool)
	}
	for i := range s.Queue {
		pools = append(pools, s.Queue[i].Pool)
	}
	return slices.Compact(pools)
}

// senderUnder returns the command's sender, which is env's host if the command has come from no other.
func (in Intake) senderUnder(env Env) Sender {
	if in.sender != nil {
		return *in.sender
	}
	return Sender{HasRunner: true, Continues: env.Continues, Pool: env.Pool, Adopts: env.Serves, Ceiling: env.Policy.Ceiling}
}

// placePrompt returns whether the turn of a prompt from this sender outlives its host, and in which pool it runs.
func (from Sender) placePrompt(s *State) (continues bool, pool string) {
	switch {
	case !from.HasRunner && from.Pool == "":
		return from.Continues || s.Pool() != "", s.Pool()
	case !from.Continues:
		return false, ""
	case s.Header.Parent != event.ID{} && isNamedPool(s.Header.Pool):
		return true, s.Header.Pool
	}
	return true, from.Pool
}

// checkMayGiveWork refuses work for a session whose mode is above the sender's ceiling. Had the
// sender loaded the session, it would have narrowed it, and it does not narrow one that it does not run.
func (from *Sender) checkMayGiveWork(s *State, command Command) error {
	if from.Ceiling == "" {
		return nil
	}
	// A session in denyUnmatched counts as promptUnmatched if it can still run an
	// uncovered call: through a grant, or an approval from before the mode changed.
	decision, isDecision := command.(DecideApproval)
	approvesAboveCeiling := isDecision && decision.Choice != Abort && from.Ceiling == event.DenyUnmatched
	mode := s.Header.Mode.Mode
	if mode == event.DenyUnmatched && (len(s.Grants) > 0 || approvesAboveCeiling) {
		mode = event.PromptUnmatched
	}
	if mode != event.DenyUnmatched && !Allows(from.Ceiling, mode) {
		return &CeilingError{Requested: mode, Ceiling: from.Ceiling}
	}
	return nil
}

// exceededBy returns the sender's ceiling, and whether that keeps it from taking a session from mode present to mode.
func (from Sender) exceededBy(present, mode event.Mode) (ceiling event.Mode, exceeded bool) {
	if from.Ceiling == "" {
		return present, mode != event.DenyUnmatched && !Allows(present, mode)
	}
	return from.Ceiling, !Allows(from.Ceiling, mode)
}

// reachesModel reports whether a command may start a call, or put words before the model. It assumes so of any that it does not list.
func reachesModel(command Command) bool {
	switch c := command.(type) {
	case Cancel, Interrupt, Unqueue, Withdraw, SetApprovalMode, Rename, AppendEvent, ChildResolved, WakeParent:
		return false
	case DecideApproval:
		return c.Choice != Abort || c.Feedback != ""
	case CancelPrompt:
		return c.Reason != ""
	}
	return true
}
