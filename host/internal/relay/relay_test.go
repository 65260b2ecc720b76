package relay_test

import (
	"errors"
	"reflect"
	"testing"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/relay"
)

// carried returns a value as another host decodes it.
func carried[T any](t *testing.T, sent T) (received T) {
	t.Helper()
	if err := codec.UnmarshalStrict(codec.Marshal(&sent), &received); err != nil {
		t.Fatal(err)
	}
	return received
}

// relayOwner is a session on a host whose ceiling allows everything.
type relayOwner struct {
	*testing.T
	state *fold.State
	env   fold.Env
}

func newRelayOwner(t *testing.T, mode event.Mode) relayOwner {
	env := fold.Env{Now: 1, Policy: fold.Policy{Mode: mode, Ceiling: event.AllowAll}, Room: 1 << 30}
	state, _, err := fold.Create(fold.Start{Open: fold.Open{Command: event.ID{1}}, Session: event.ID{2}}, nil, env)
	if err != nil {
		t.Fatal(err)
	}
	return relayOwner{t, state, env}
}

type relayOutcome struct {
	ack    fold.Ack
	events []event.Event
	err    error
}

func intakeOf(t *testing.T, id event.ID, command fold.Command) fold.Intake {
	t.Helper()
	intake, err := fold.NewIntake(id, command)
	if err != nil {
		t.Fatal(err)
	}
	return intake
}

func (o relayOwner) decide(id event.ID, command fold.Command) relayOutcome {
	return o.decideIntake(intakeOf(o.T, id, command))
}

func (o relayOwner) decideIntake(intake fold.Intake) (outcome relayOutcome) {
	outcome.ack, outcome.events, outcome.err = fold.Decide(o.state, intake, o.env)
	return outcome
}

func (o relayOwner) decideRelayed(id event.ID, command fold.Command, ceiling event.Mode) relayOutcome {
	o.Helper()
	request := carried(o.T, relay.Request{
		Command: relay.EncodeCommand(intakeOf(o.T, id, command)), Sender: relay.EncodeSender(&fold.Sender{HasRunner: true, Ceiling: ceiling}),
	})
	received, err := request.Command.Decode()
	if err != nil {
		o.Fatal(err)
	}
	outcome := o.decideIntake(received.From(request.Sender.Decode()))
	outcome.ack, outcome.err = carried(o.T, relay.EncodeResult(outcome.ack, outcome.err)).Decode()
	return outcome
}

func TestARelayedCommandIsDecidedAndAnsweredLikeALocalOne(t *testing.T) {
	local, remote := newRelayOwner(t, event.PromptUnmatched), newRelayOwner(t, event.PromptUnmatched)
	turn, unknown, input := event.ID{10}, event.ID{99}, event.Input{Text: "text"}
	for i, command := range []fold.Command{
		fold.StartTurn{Input: input, Workspace: "/work"},
		fold.StartTurn{Input: input},
		fold.Steer{Turn: turn, Input: input},
		fold.Steer{Turn: unknown, Input: input},
		fold.Unqueue{Turn: event.ID{11}},
		fold.Compact{},
		fold.DecideApproval{Approval: unknown, Choice: fold.AllowOnce, By: "someone"},
		fold.AnswerPrompt{Prompt: unknown},
		fold.CancelPrompt{Prompt: unknown},
		fold.SetApprovalMode{Mode: event.DenyUnmatched, Client: "console"},
		fold.SetModel{Model: "model"},
		fold.SetEffort{Effort: "low"},
		fold.Rename{Name: " name "},
		fold.AppendEvent{Type: "note", Value: `{"z":1.0,"a":"<"}`},
		fold.SetFactsIfUnset{Plugins: fold.PluginOptions{"plugin": {"fact": `{"z":1.0,"a":2}`}}},
		fold.SetFactsIfUnset{Plugins: fold.PluginOptions{"plugin": {"fact": `2`}}},
		fold.SetFactsIfUnset{Plugins: fold.RlmSessionConfig{Dialect: new(fold.TypeScript)}.Options()},
		fold.Interrupt{Turn: turn, Retract: true},
		fold.Cancel{Turn: turn},
	} {
		id := event.ID{byte(10 + i)}
		for range 2 { // The second time is a replay.
			want, got := local.decide(id, command), remote.decideRelayed(id, command, event.AllowAll)
			if len(want.ack.Pins) == 0 {
				want.ack.Pins = nil
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s: relayed, it gave %+v, want %+v", command.Method(), got, want)
			}
		}
	}
}

func TestEditedArgumentsAreRelayedAsTheyWereWritten(t *testing.T) {
	sent := fold.DecideApproval{Approval: event.ID{1}, Choice: fold.AllowOnce, Args: `{"z":1.50,"a":12345678901234567890}`}
	var received fold.DecideApproval
	if err := codec.Unmarshal(relay.EncodeCommand(intakeOf(t, event.ID{2}, sent)).Payload, &received); err != nil || received != sent {
		t.Errorf("got %+v (%v)", received, err)
	}
}

func TestARelayedErrorKeepsItsTypeOrItsText(t *testing.T) {
	for _, sent := range []error{&fold.BackpressuredError{}, &fold.BackpressuredError{Unstored: true}, relay.ErrNewerRequest, &fold.PoolError{Pool: "billing"}, errors.New("any other")} {
		if _, got := carried(t, relay.EncodeResult(fold.Ack{}, sent)).Decode(); !reflect.DeepEqual(got, sent) {
			t.Errorf("sent %#v, and got %#v", sent, got)
		}
	}
}

func TestRelayingIsNoWayAroundTheSendersCeiling(t *testing.T) {
	owner, start := newRelayOwner(t, event.AllowAll), fold.StartTurn{Input: event.Input{Text: "text"}}
	refused := func(id event.ID, command fold.Command, ceiling event.Mode) relayOutcome {
		t.Helper()
		outcome := owner.decideRelayed(id, command, ceiling)
		if above, ok := errors.AsType[*fold.CeilingError](outcome.err); !ok || above.Ceiling != ceiling {
			t.Errorf("%s under %s gave %v", command.Method(), ceiling, outcome.err)
		}
		return outcome
	}
	accepted := func(id event.ID, command fold.Command) {
		t.Helper()
		if err := owner.decideRelayed(id, command, event.PromptUnmatched).err; err != nil {
			t.Errorf("%s gave %v", command.Method(), err)
		}
	}
	turn := event.ID{10}
	owner.decide(turn, start)
	for _, work := range []fold.Command{
		start, fold.Steer{Turn: turn, Input: start.Input}, fold.AnswerPrompt{Prompt: turn}, fold.CancelPrompt{Prompt: turn, Reason: "do this"},
		fold.DecideApproval{Approval: turn, Choice: fold.AllowOnce}, fold.DecideApproval{Approval: turn, Choice: fold.Abort, Feedback: "do this"},
	} {
		if outcome := refused(event.ID{11}, work, event.PromptUnmatched); len(outcome.events) > 0 {
			t.Errorf("refusing %s was recorded", work.Method())
		}
	}
	accepted(turn, start) // a replay
	accepted(event.ID{12}, fold.Cancel{Turn: turn})
	accepted(event.ID{13}, fold.SetApprovalMode{Mode: event.PromptUnmatched})
	accepted(event.ID{11}, start)
	refused(event.ID{14}, &fold.SetApprovalMode{Mode: event.AllowAll}, event.PromptUnmatched)
	if mode := owner.state.Header.Mode.Mode; mode != event.PromptUnmatched {
		t.Errorf("the session is in mode %s", mode)
	}

	accepted(event.ID{15}, fold.SetApprovalMode{Mode: event.DenyUnmatched})
	owner.state.Grants = []fold.Grant{{Tool: "refund"}}
	refused(event.ID{16}, start, event.DenyUnmatched)
}

func TestACommandOfANewerReleaseIsRefusedWhole(t *testing.T) {
	type newerRename struct {
		Name  string `json:"name"`
		Color string `json:"color"`
	}
	for _, relayed := range []relay.Command{
		{Method: "session/paint"},
		{Method: fold.Rename{}.Method(), Payload: codec.Marshal(&newerRename{"name", "red"})},
	} {
		if _, err := relayed.Decode(); !errors.Is(err, relay.ErrNewerRequest) {
			t.Errorf("%s gave %v", relayed.Method, err)
		}
	}
}

// A change of mode leaves a pending approval alone, so the session's mode does not show that a call can still be allowed.
func TestASenderThatDeniesUnmatchedCallsCannotApproveOne(t *testing.T) {
	owner := newRelayOwner(t, event.PromptUnmatched)
	owner.decide(event.ID{3}, fold.StartTurn{Input: event.Input{Text: "pay"}})
	fold.Record(owner.state, owner.state.Work()[0], fold.Replied{Reply: fold.Reply{Calls: []event.Call{{Tool: "refund"}}}}, owner.env)
	owner.decide(event.ID{4}, fold.SetApprovalMode{Mode: event.DenyUnmatched})
	approval := owner.state.Waiting().ID()
	for _, choice := range []fold.Choice{fold.AllowOnce, fold.AllowSession} {
		outcome := owner.decideRelayed(event.ID{10}, fold.DecideApproval{Approval: approval, Choice: choice}, event.DenyUnmatched)
		if _, refused := errors.AsType[*fold.CeilingError](outcome.err); !refused || len(outcome.events) > 0 {
			t.Fatalf("%s gave %d events and %v, want only a CeilingError", choice, len(outcome.events), outcome.err)
		}
	}
	abort := fold.DecideApproval{Approval: approval, Choice: fold.Abort, Feedback: "no"}
	if err := owner.decideRelayed(event.ID{10}, abort, event.DenyUnmatched).err; err != nil {
		t.Errorf("a rejection gave %v", err)
	}
}

func TestARelayedFactStillAgreesAfterItsStructGainsAField(t *testing.T) {
	type oldPlan struct{ Tier string }
	type newPlan struct {
		Tier  string
		Seats int
	}
	owner := newRelayOwner(t, event.PromptUnmatched)
	owner.decide(event.ID{10}, fold.SetFactsIfUnset{Plugins: fold.Fact[oldPlan]{Plugin: "acme", Name: "plan"}.Options(oldPlan{"gold"})})

	plan := fold.Fact[newPlan]{Plugin: "acme", Name: "plan"}
	same := fold.SetFactsIfUnset{Plugins: plan.Options(newPlan{Tier: "gold"})}
	if err := owner.decideRelayed(event.ID{11}, same, event.AllowAll).err; err != nil {
		t.Errorf("with the new field at zero, got %v", err)
	}
	other := fold.SetFactsIfUnset{Plugins: plan.Options(newPlan{Tier: "gold", Seats: 2})}
	if _, conflicts := errors.AsType[*fold.FactConflict](owner.decideRelayed(event.ID{12}, other, event.AllowAll).err); !conflicts {
		t.Error("with the new field set, the fact did not conflict")
	}
}
