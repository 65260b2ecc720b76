package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// InvariantError reports an event that no session could have logged there.
type InvariantError struct {
	Seq  event.Seq
	Kind event.Kind
	Rule string
}

func (e *InvariantError) Error() string {
	return fmt.Sprintf("event %d (%s) breaks a rule: %s", e.Seq, e.Kind, e.Rule)
}

// rule states the invariant that an event breaks.
type rule string

// noneBroken is the result of applying a valid event.
const noneBroken rule = ""

// Apply folds the next record. After an [*InvariantError] the state is unchanged.
func (s *State) Apply(r event.Record) error {
	if broken := s.apply(r); broken != noneBroken {
		return &InvariantError{r.Seq, r.Event.Kind(), string(broken)}
	}
	s.Header.Apply(r)
	s.owe(r)
	if !s.Busy() && s.intake == nil {
		s.LastIdleSeq = r.Seq
	}
	return nil
}

// Admitting reports whether a command is received and not yet settled. No commit may end there.
func (s *State) Admitting() bool { return s.intake != nil }

// CanEndLog reports whether a log may end here: the start or fork has settled, and no command is half admitted.
func (s *State) CanEndLog() bool { return s.Creation != nil && !s.Admitting() }

func (s *State) apply(r event.Record) rule {
	_, creates := r.Event.(*event.SessionCreated)
	if r.Seq != s.Header.Seq+1 || creates != (r.Seq == 1) {
		return "a log starts with its session's creation and has no gaps"
	}
	switch e := r.Event.(type) {
	case *event.CommandReceived:
		return s.receive(e)
	case *event.CommandSettled:
		return s.settle(r, e)
	case *event.ItemStarted:
		return s.applyItemStart((*event.Item)(e))
	case *event.ItemEnded:
		return s.applyItemEnd(r, (*event.Item)(e))
	case *event.ItemUpdated:
		return s.applyItemUpdate(e)
	case *event.TurnQueued, *event.TurnUnqueued, *event.TurnStarted:
		return s.applyToQueue(r)
	case *event.InputRead, *event.StepEnded, *event.TurnEnded, *event.TurnRetracted, *event.RetryScheduled,
		*event.TurnSuspended, *event.ProviderStateRecorded, *event.ContextRefused:
		return s.applyToTurn(r)
	case *event.ActionPermitted, *event.ApprovalRequested, *event.ApprovalResolved, *event.PromptRequested, *event.PromptSettled, *event.ChildStarted:
		return s.applyToCall(r)
	case *event.WaitBegan:
		return s.applyWaitBegan(r.Time, e)
	case *event.WaitEnded:
		return s.applyWaitEnded(e)
	case *event.EffectsGuarded, *event.CallResolved, *event.CallReconciled, *event.ChildLost:
		return s.applyToGuard(r)
	case *event.PageChanged:
		return s.applyPage(e)
	case *event.TurnsReplaced:
		return s.applyReplacement(r.Seq, e)
	case *event.SinksChanged, *event.SinkAdvanced, *event.SinkPostponed:
		return s.applyToOutbox(e)
	default:
		return s.applyToSession(r)
	}
}

func (s *State) receive(e *event.CommandReceived) rule {
	if s.intake != nil {
		return "a command settles before the next is received"
	}
	s.intake = e
	return noneBroken
}

func (s *State) settle(r event.Record, e *event.CommandSettled) rule {
	if s.intake == nil || s.intake.Command != e.Command {
		return "only the command that was just received can settle"
	}
	if s.Ledger.row(e.Command) != nil {
		return "a command is admitted once"
	}
	s.Ledger.add(s.intake.Signature, e)
	if s.intake.Method == methodStart || s.intake.Method == methodFork {
		s.Creation = &Creation{e.Command, s.intake.Signature, s.Header, s.Effort, s.Usage}
		s.Creation.Header.Apply(r)
	}
	s.intake = nil
	return noneBroken
}

func (s *State) applyToSession(r event.Record) rule {
	switch e := r.Event.(type) {
	case *event.SessionCreated:
		if !e.Mode.Valid() {
			return "a session starts in a known mode"
		}
	case *event.SessionForked:
		if s.Busy() {
			return "a fork is cut where nothing is under way"
		}
		s.Queue, s.Grants, s.CompactionWanted, s.Creation = nil, nil, event.ID{}, nil
		s.Unsettled, s.Done, s.Outbox = nil, event.Guard{}, nil
	case *event.ModeChanged:
		if !e.Mode.Valid() || e.Previous != s.Header.Mode.Mode {
			return "a mode changes from the one in effect to a known one"
		}
	case *event.FactPinned:
		if _, pinned := s.Header.Pins.find(e.Plugin, e.Fact); pinned {
			return "a pinned fact never changes"
		}
		if checkPin(event.Pin(*e)) != nil {
			return "a pinned fact has a valid value"
		}
	case *event.EffortChanged:
		s.Effort = e.Effort
	case *event.SettingsChanged:
		s.Settings = event.Settings(*e)
	case *event.SessionResumed:
		if s.Turn != nil {
			s.Turn.HandedOver = false
		}
	case *event.ModelCalled:
		if s.Turn != nil && e.Step > 0 {
			s.Turn.Called = cmp.Or(s.Turn.Called, e.Began)
		}
	case *event.UsageReported:
		s.addUsage(e)
	case *event.ContextMeasured:
		s.Context = e.Context
	case *event.Custom:
		if checkCustom(*e) != nil {
			return "a custom event has a type and a JSON value"
		}
	case *event.CompactionRequested:
		s.CompactionWanted = e.Command
	case *event.Checkpoint:
		return s.applyCheckpoint(r.Seq, e)
	}
	return noneBroken
}

// remove deletes list[i:j], and lets go of the array if nothing is left.
func remove[T any](list []T, i, j int) []T {
	if j-i == len(list) {
		return nil
	}
	return slices.Delete(list, i, j)
}
