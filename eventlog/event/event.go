// Package event defines the facts that a session's log holds, and their
// encoding. It does no I/O.
//
// Kind numbers and the keys in json tags are the stored format: add to them,
// never change them. An event is immutable once it is emitted.
package event

import (
	"fmt"
	"reflect"

	"github.com/refold/refold/eventlog/codec"
)

// Event is one fact. Every implementation is a pointer to a struct of this package.
type Event interface{ Kind() Kind }

// Record is an event at its place in a log.
type Record struct {
	Seq   Seq
	Time  Time
	Event Event
}

// Kind is the stored number of an event type.
type Kind uint8

type kindInfo struct {
	name    string
	visible bool
	schema  codec.Schema
	typ     reflect.Type
}

func kind[T any](name string, visible bool) kindInfo {
	return kindInfo{name, visible, codec.For[T](), reflect.TypeFor[T]()}
}

const visible, internal = true, false

var kinds = [...]kindInfo{
	1:  kind[SessionCreated]("session.created", internal),
	2:  kind[SessionResumed]("session.resumed", internal),
	3:  kind[SessionForked]("session.forked", internal),
	4:  kind[CommandReceived]("command.received", internal),
	5:  kind[CommandSettled]("command.settled", internal),
	6:  kind[TurnQueued]("turn.queued", internal),
	7:  kind[TurnUnqueued]("turn.unqueued", visible),
	8:  kind[TurnStarted]("turn.started", visible),
	9:  kind[TurnEnded]("turn.ended", visible),
	10: kind[TurnRetracted]("turn.retracted", visible),
	11: kind[ItemStarted]("item.started", visible),
	12: kind[ItemEnded]("item.ended", visible),
	13: kind[ItemUpdated]("item.updated", visible),
	14: kind[InputRead]("input.read", internal),
	15: kind[StepEnded]("step.ended", internal),
	16: kind[UsageReported]("usage.reported", visible),
	17: kind[RetryScheduled]("retry.scheduled", visible),
	18: kind[ActionPermitted]("action.permitted", internal),
	19: kind[ApprovalRequested]("approval.requested", visible),
	20: kind[ApprovalResolved]("approval.resolved", visible),
	21: kind[PromptRequested]("prompt.requested", visible),
	22: kind[PromptSettled]("prompt.settled", visible),
	23: kind[ModeChanged]("mode.changed", visible),
	24: kind[FactPinned]("fact.pinned", internal),
	25: kind[ModelChanged]("model.changed", visible),
	26: kind[EffortChanged]("effort.changed", visible),
	27: kind[SettingsChanged]("settings.changed", internal),
	28: kind[SessionRenamed]("session.renamed", visible),
	29: kind[CompactionRequested]("compaction.requested", internal),
	30: kind[Checkpoint]("log.checkpoint", internal),
	31: kind[ProviderStateRecorded]("provider.state", internal),
	32: kind[ContextMeasured]("context.measured", visible),
	33: kind[ContextRefused]("context.refused", internal),
	34: kind[TurnSuspended]("turn.suspended", internal),
	35: kind[Custom]("custom.recorded", visible),
	36: kind[WorkspaceChanged]("workspace.changed", internal),
	37: kind[ChildStarted]("child.started", internal),
	38: kind[RequestChanged]("request.changed", internal),
	39: kind[ModelCalled]("model.called", internal),
	40: kind[WaitBegan]("wait.began", visible),
	41: kind[WaitEnded]("wait.ended", visible),
	42: kind[CallResolved]("call.resolved", visible),
	43: kind[CallReconciled]("call.reconciled", internal),
	44: kind[EffectsGuarded]("effects.guarded", internal),
	45: kind[PageChanged]("page.changed", internal),
	46: kind[TurnsReplaced]("turns.replaced", visible),
	47: kind[SinksChanged]("sinks.changed", internal),
	48: kind[SinkAdvanced]("sink.advanced", internal),
	49: kind[SinkPostponed]("sink.postponed", internal),
	50: kind[ChildLost]("child.lost", visible),
}

// Each event type's stored number. A test holds these to the table above.

func (*SessionCreated) Kind() Kind        { return 1 }
func (*SessionResumed) Kind() Kind        { return 2 }
func (*SessionForked) Kind() Kind         { return 3 }
func (*CommandReceived) Kind() Kind       { return 4 }
func (*CommandSettled) Kind() Kind        { return 5 }
func (*TurnQueued) Kind() Kind            { return 6 }
func (*TurnUnqueued) Kind() Kind          { return 7 }
func (*TurnStarted) Kind() Kind           { return 8 }
func (*TurnEnded) Kind() Kind             { return 9 }
func (*TurnRetracted) Kind() Kind         { return 10 }
func (*ItemStarted) Kind() Kind           { return 11 }
func (*ItemEnded) Kind() Kind             { return 12 }
func (*ItemUpdated) Kind() Kind           { return 13 }
func (*InputRead) Kind() Kind             { return 14 }
func (*StepEnded) Kind() Kind             { return 15 }
func (*UsageReported) Kind() Kind         { return 16 }
func (*RetryScheduled) Kind() Kind        { return 17 }
func (*ActionPermitted) Kind() Kind       { return 18 }
func (*ApprovalRequested) Kind() Kind     { return 19 }
func (*ApprovalResolved) Kind() Kind      { return 20 }
func (*PromptRequested) Kind() Kind       { return 21 }
func (*PromptSettled) Kind() Kind         { return 22 }
func (*ModeChanged) Kind() Kind           { return 23 }
func (*FactPinned) Kind() Kind            { return 24 }
func (*ModelChanged) Kind() Kind          { return 25 }
func (*EffortChanged) Kind() Kind         { return 26 }
func (*SettingsChanged) Kind() Kind       { return 27 }
func (*SessionRenamed) Kind() Kind        { return 28 }
func (*CompactionRequested) Kind() Kind   { return 29 }
func (*Checkpoint) Kind() Kind            { return 30 }
func (*ProviderStateRecorded) Kind() Kind { return 31 }
func (*ContextMeasured) Kind() Kind       { return 32 }
func (*ContextRefused) Kind() Kind        { return 33 }
func (*TurnSuspended) Kind() Kind         { return 34 }
func (*Custom) Kind() Kind                { return 35 }
func (*WorkspaceChanged) Kind() Kind      { return 36 }
func (*ChildStarted) Kind() Kind          { return 37 }
func (*RequestChanged) Kind() Kind        { return 38 }
func (*ModelCalled) Kind() Kind           { return 39 }
func (*WaitBegan) Kind() Kind             { return 40 }
func (*WaitEnded) Kind() Kind             { return 41 }
func (*CallResolved) Kind() Kind          { return 42 }
func (*CallReconciled) Kind() Kind        { return 43 }
func (*EffectsGuarded) Kind() Kind        { return 44 }
func (*PageChanged) Kind() Kind           { return 45 }
func (*TurnsReplaced) Kind() Kind         { return 46 }
func (*SinksChanged) Kind() Kind          { return 47 }
func (*SinkAdvanced) Kind() Kind          { return 48 }
func (*SinkPostponed) Kind() Kind         { return 49 }
func (*ChildLost) Kind() Kind             { return 50 }

// String returns the kind's name, such as "turn.started".
func (k Kind) String() string { return kinds[k].name }

// Visible reports whether events of this kind appear in a session's view.
func (k Kind) Visible() bool { return kinds[k].visible }

func (k Kind) empty() Event { return reflect.New(kinds[k].typ).Interface().(Event) }

// Named returns an empty event of the kind with that name.
func Named(name string) (Event, error) {
	for k := 1; k < len(kinds); k++ {
		if kinds[k].name == name {
			return Kind(k).empty(), nil
		}
	}
	return nil, &UnknownKindError{fmt.Sprintf("%.40q", name)}
}

// UnknownKindError reports an event that a newer release wrote.
type UnknownKindError struct{ Kind string }

func (e *UnknownKindError) Error() string {
	return fmt.Sprintf("unknown event kind %s: a newer Refold wrote it, so upgrade to read this session", e.Kind)
}
