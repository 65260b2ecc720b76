package fold_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

func TestSalvageChangesNothingInALogWithoutHoles(t *testing.T) {
	for seed := range uint64(200) {
		d, state := wander(t, seed, 120, func(*driver) {}), &fold.State{}
		for _, record := range d.log {
			if err := fold.CheckImported(record.Event); err != nil {
				t.Fatalf("seed %d: event %d could not be imported: %v", seed, record.Seq, err)
			}
			if events, kept := fold.Salvage(state, record, d.env); !kept || !reflect.DeepEqual(events, []event.Event{record.Event}) {
				t.Fatalf("seed %d: event %d (%s) became %s", seed, record.Seq, record.Event.Kind(), flat(events))
			}
		}
	}
}

func TestSalvageEndsNoTurnOrItemWhoseOwnEndIsReadable(t *testing.T) {
	for seed := range uint64(400) {
		d, random := wander(t, seed, 80, func(*driver) {}), rand.New(rand.NewPCG(seed, 2))
		state, ended := &fold.State{}, map[event.ID]bool{}
		// The events of one move share a time, and are lost together as a commit would be.
		lost := map[event.Time]bool{}
		for _, record := range d.log {
			lost[record.Time] = random.IntN(5) == 0
		}
		for _, record := range d.log {
			if lost[record.Time] {
				continue
			}
			events, _ := fold.Salvage(state, record, d.env)
			for _, e := range events {
				id, ends := endOf(e)
				if ends && ended[id] {
					t.Fatalf("seed %d: at event %d, %s ends again", seed, record.Seq, flat(e))
				}
				ended[id] = true
			}
		}
	}
}

func endOf(e event.Event) (id event.ID, ends bool) {
	switch e := e.(type) {
	case *event.ItemEnded:
		return e.ID, true
	case *event.TurnEnded:
		return e.Turn, true
	}
	return event.ID{}, false
}

func TestACallWhoseEndWasLostIsNeverSaidNotToHaveRun(t *testing.T) {
	d := newDriver(t)
	for _, line := range []string{"start", `turn a "go"`, "reply write"} {
		d.run(line)
	}
	parked := len(d.log)
	for _, line := range []string{"decide b allow_once", `done "written"`, "reply"} {
		d.run(line)
	}
	state := &fold.State{}
	for _, record := range d.log[:parked] {
		fold.Salvage(state, record, d.env)
	}
	events, _ := fold.Salvage(state, d.log[len(d.log)-1], d.env)
	for _, e := range events {
		if call, ok := e.(*event.ItemEnded); ok && call.OutcomeUnknown {
			return
		}
	}
	t.Errorf("the turn ends with %s", flat(events))
}
