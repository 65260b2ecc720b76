package fold_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

func TestAllowsInAllSixteenCells(t *testing.T) {
	modes := []event.Mode{event.AllowAll, event.PromptUnmatched, event.DenyUnmatched, event.OnRequest}
	// A row is a ceiling, and a column is the mode asked for.
	want := [4][4]bool{
		{true, true, true, true},
		{false, true, true, false},
		{false, false, true, false},
		{false, false, false, true},
	}
	for i, ceiling := range modes {
		for j, mode := range modes {
			if got := fold.Allows(ceiling, mode); got != want[i][j] {
				t.Errorf("Allows(%s, %s) = %v", ceiling, mode, got)
			}
		}
		if fold.Allows(ceiling, "other") || fold.Allows("other", ceiling) {
			t.Errorf("an unknown mode is comparable with %s", ceiling)
		}
	}
}

func TestSealRefusesAPolicyThatCannotHold(t *testing.T) {
	_, err := fold.Policy{Mode: event.AllowAll, Ceiling: event.PromptUnmatched}.Seal()
	if _, ok := errors.AsType[*fold.CeilingError](err); !ok {
		t.Errorf("a mode above its ceiling gave %v", err)
	}
	for _, policy := range []fold.Policy{{Mode: "yolo"}, {Ceiling: "yolo"}, {Allow: []string{"files__["}}} {
		if _, err := policy.Seal(); !errors.As(err, new(*fold.InvalidError)) {
			t.Errorf("%+v gave %v", policy, err)
		}
	}
}

func TestTheBacklogIsBoundedInCountAndSize(t *testing.T) {
	for input, fits := range map[string]int{"small": fold.MaxBacklog, strings.Repeat("x", fold.MaxBacklogBytes/4): 4} {
		d := newDriver(t)
		d.run("start")
		d.run(`turn running "go"`)
		decide := func(i int) error {
			var command fold.Command = fold.StartTurn{Input: event.Input{Text: input}}
			if i%2 == 0 {
				command = fold.Steer{Turn: d.id("running"), Input: event.Input{Text: input}}
			}
			intake, err := fold.NewIntake(event.Derive(event.ID{}, fmt.Sprint(i)), command)
			if err == nil {
				_, _, err = fold.Decide(d.state, intake, d.env)
			}
			return err
		}
		for i := range fits {
			if err := decide(i); err != nil {
				t.Fatalf("command %d of %d: %v", i, fits, err)
			}
		}
		if err := decide(fits); !errors.As(err, new(*fold.BackpressuredError)) {
			t.Errorf("one past %d gave %v", fits, err)
		}
		// The refusal recorded nothing, so the same command is judged anew once the model has read its steers.
		if fold.Record(d.state, d.work(event.ID{}), fold.Read{Through: d.state.Header.Seq}, d.env); decide(fits) != nil {
			t.Error("the retry was refused")
		}
	}
}

func TestApplyRefusesWhatNoSessionCouldHaveLogged(t *testing.T) {
	d := newDriver(t)
	for _, line := range []string{"start", `turn a "go"`, "reply write"} {
		d.run(line)
	}
	before := whole(d.state)
	for _, e := range []event.Event{
		&event.SessionCreated{Mode: event.AllowAll},
		&event.FactPinned{Plugin: fold.RlmPluginID, Fact: "dialect", Value: `"typescript"`},
		&event.ModeChanged{Mode: event.AllowAll, Previous: event.OnRequest},
		&event.TurnStarted{Turn: d.id("b")},
		&event.TurnEnded{Turn: d.id("a"), Terminal: event.Completed},
		&event.ActionPermitted{Item: d.state.Turn.Calls[0].Item.ID},
		&event.ItemEnded{ID: d.id("never started"), Turn: d.id("a"), Type: event.AgentMessage, Status: event.Completed},
		&event.CommandSettled{Command: d.id("a")},
	} {
		err := d.state.Apply(event.Record{Seq: d.state.Header.Seq + 1, Event: e})
		if !errors.As(err, new(*fold.InvariantError)) || !slices.Equal(before, whole(d.state)) {
			t.Errorf("%s gave %v, or changed the state", e.Kind(), err)
		}
	}
}

func TestAnEditThatOnlyMendsMalformedArgumentsIsKept(t *testing.T) {
	for _, malformed := range []string{`{"cents":1}{"cents":900}`, `{"cents":900,"cents":1}`} {
		d := newDriver(t)
		for _, line := range []string{"start", `turn a "pay"`, `reply refund args='` + malformed + `'`, `decide d allow_once args='{"cents":1}'`} {
			d.run(line)
		}
		if call := d.state.Turn.Calls[0]; !call.Running || call.Item.Call.Args != `{"cents":1}` {
			t.Errorf("the call has the arguments %s, and Running is %t", call.Item.Call.Args, call.Running)
		}
	}
}
