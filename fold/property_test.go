package fold_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// In a move, NEW is a fresh name and OLD is a recent one.
var moves = []string{
	`turn NEW "go"`, `turn NEW "go"`, `turn OLD "go"`, `turn NEW "also" busy=steer`, `turn NEW "instead" busy=replace`,
	`steer NEW "left" turn=OLD`, `cancel NEW`, `interrupt NEW retract`, `unqueue NEW turn=OLD`, `compact NEW`,
	`mode NEW allowAll`, `mode NEW promptUnmatched`, `mode NEW denyUnmatched`, `mode NEW onRequest`,
	`model NEW OLD`, `effort NEW high`, `rename NEW OLD`, `pin NEW colour '"OLD"'`,
	`decide NEW allow_once`, `decide NEW allow_session`, `decide NEW abort "no"`, `answer NEW label=this`, `decline NEW`,
	`say "text"`, `say "text"`, `reply tokens=3 summary=short`, `reply summary=short`, `reply write`, `reply write ask OLD`,
	`reply correct=again`, `fail "broken"`, `retry "busy"`, `done "result"`, `done "result"`, `done "error" failed`,
	`resume mode=allowAll`, `resume budget=3`, `shutdown`,
	`resume interrupted=continue mode=allowAll`, `resume interrupted=continue`, `resume interrupted=continue mode=denyUnmatched`, `drain`, `hand-over`,
	`reply look:readOnly see:readOnly write`, `reply pay:idempotent state=1`, `reply research:child`, `overflow`, `fail "big" kind=contextOverflow`,
	`child-created`, `child-asks NEW write`, `child-used 5`, `decide NEW allow_once args={"a":1}`, `custom NEW note 1`,
	`lost "reset"`, `lost "reset"`, `unrun "refused"`, `defer 1m`, `sleep 1m`, `postpone "no tool"`, `outage "down"`, `wake`, `wake`, `wake`, `clock 1h`,
	`complete NEW "result"`, `complete NEW "error" failed`, `resolve NEW happened`, `resolve NEW did-not-happen`, `retry-turn NEW`,
	`reply pay reconcile=1s`, `found happened`, `found notHappened`, `found unknown`, `reply paint:client write`,
	`reply one:parallel two:parallel`, `child-stopped`, `child-stopped`, `child-lost`,
	`resume interrupted=continue mode=allowAll retryFor=1m approvalTimeout=1m suspects=1`,
	`send NEW "one" "two" context=here`, `send NEW "instead" replaces=OLD`, `page NEW turn=OLD context=OLD result=done`,
	`resume interrupted=continue mode=allowAll sinks="one two"`, `deliver one`, `refuse one took=1`, `refuse two`, `clock 72h`,
}

// wander plays random moves, and calls each after every one.
func wander(t *testing.T, seed uint64, length int, each func(*driver)) *driver {
	d, random := newDriver(t), rand.New(rand.NewPCG(seed, 0))
	d.run("start ceiling=allowAll interrupted=" + []string{"end", "continue"}[seed%2])
	for i := range length {
		move := moves[random.IntN(len(moves))]
		d.run(strings.NewReplacer("NEW", fmt.Sprint("c", i), "OLD", fmt.Sprint("c", max(0, i-1-random.IntN(6)))).Replace(move))
		if move == "shutdown" || move == "hand-over" {
			d.run("resume mode=allowAll interrupted=continue")
		}
		each(d)
	}
	return d
}

func whole(s *fold.State) []byte { return s.Snapshot().EncodeWhole() }

func TestLiveStateEqualsReplayedState(t *testing.T) {
	for seed := range uint64(60) {
		replayed := &fold.State{}
		wander(t, seed, 80, func(d *driver) {
			if !bytes.Equal(whole(d.state), whole(d.replay(replayed))) {
				t.Fatalf("seed %d: the states differ after event %d", seed, len(d.log))
			}
			if mode := d.state.Header.Mode.Mode; !fold.Allows(d.env.Policy.Ceiling, mode) {
				t.Fatalf("seed %d: the mode is %s under a ceiling of %s", seed, mode, d.env.Policy.Ceiling)
			}
		})
	}
}

func TestSnapshotPlusTailEqualsFullReplay(t *testing.T) {
	merges := 0
	for seed := range uint64(3) {
		var snapshots []*fold.Snapshot
		d := wander(t, seed, 1200, func(d *driver) {
			if len(d.log)%61 != 0 {
				return
			}
			snapshot := d.state.Snapshot()
			if snapshots = append(snapshots, snapshot); snapshot.Merge() {
				d.state.Ledger.Rebase(snapshot.Base())
				merges++
			}
		})
		want := whole(d.replay(&fold.State{}))
		// They are encoded only now, so a snapshot that later events could change would show.
		for _, snapshot := range append(snapshots, d.state.Snapshot()) {
			restored, err := fold.Restore(snapshot.Encode(), snapshot.Base)
			if err != nil || !bytes.Equal(whole(d.replay(restored)), want) {
				t.Fatalf("seed %d: the snapshot at %d gives another state (%v)", seed, snapshot.Header().Seq, err)
			}
		}
	}
	if merges == 0 {
		t.Error("no ledger grew large enough to be merged")
	}
}

func TestEveryItemAndTurnEndsExactlyOnce(t *testing.T) {
	for seed := range uint64(60) {
		d := wander(t, seed, 80, func(*driver) {})
		d.run("shutdown")
		open, ended := map[event.ID]bool{}, map[event.ID]bool{}
		end := func(id event.ID, mustBeOpen bool) {
			if ended[id] || mustBeOpen && !open[id] {
				t.Fatalf("seed %d: %s ends twice, or without a start", seed, id)
			}
			ended[id] = true
			delete(open, id)
		}
		for _, record := range d.log {
			switch e := record.Event.(type) {
			case *event.TurnStarted:
				open[e.Turn] = true
			case *event.ItemStarted:
				open[e.ID] = true
			case *event.TurnEnded:
				end(e.Turn, true)
			case *event.ItemEnded:
				end(e.ID, e.Type != event.UserMessage)
			}
		}
		if len(open) > 0 {
			t.Fatalf("seed %d: %v never ended", seed, open)
		}
	}
}

func TestAModelIsNeverCalledWithItsOwnWordsLast(t *testing.T) {
	for seed := range uint64(100) {
		var context projections.Context
		applied := 0
		wander(t, seed, 80, func(d *driver) {
			for ; applied < len(d.log); applied++ {
				context.Apply(d.log[applied])
			}
			if messages := context.Messages(); d.work(event.ID{}).Kind == fold.CallModel {
				if last := messages[len(messages)-1]; last.Role == event.Assistant && len(last.Results) == 0 {
					t.Fatalf("seed %d: at event %d the context ends with %+v", seed, applied, last)
				}
			}
		})
	}
}

func TestSalvageMakesAValidLogOfAnyLogWithHoles(t *testing.T) {
	for seed := range uint64(150) {
		d, random := wander(t, seed, 60, func(*driver) {}), rand.New(rand.NewPCG(seed, 1))
		state, salvaged := &fold.State{}, newDriver(t)
		write := func(events []event.Event, at event.Time) {
			for _, e := range events {
				salvaged.log = append(salvaged.log, event.Record{Seq: event.Seq(len(salvaged.log) + 1), Time: at, Event: e})
			}
		}
		// All events of one move share a time, and are lost together as a commit would be.
		lost := map[event.Time]bool{}
		for _, record := range d.log {
			if _, decided := lost[record.Time]; !decided {
				lost[record.Time] = random.IntN(5) == 0
			}
			if lost[record.Time] {
				continue
			}
			events, kept := fold.Salvage(state, record, d.env)
			write(events, record.Time)
			if item, ok := record.Event.(*event.ItemEnded); ok && !kept {
				t.Fatalf("seed %d: the readable item %+v was dropped", seed, item)
			}
		}
		write(fold.EndSalvage(state, nil, fold.ForkOf{Open: fold.Open{Command: d.id("repair")}}, d.env), d.env.Now)
		if state.Busy() || !bytes.Equal(whole(state), whole(salvaged.replay(&fold.State{}))) {
			t.Fatalf("seed %d: the salvaged log does not replay to a quiet state", seed)
		}
	}
}

func TestACallThatDeclaresNothingIsPermittedAgainOnlyIfItDidNotRun(t *testing.T) {
	repeats := 0
	for seed := range uint64(60) {
		effects, permitted := map[event.ID]event.Effect{}, map[event.ID]bool{}
		for _, record := range wander(t, seed, 120, func(*driver) {}).log {
			switch e := record.Event.(type) {
			case *event.ItemStarted:
				if e.Call != nil {
					effects[e.ID] = e.Call.Effect
				}
			case *event.WaitBegan:
				if e.Failed {
					delete(permitted, e.Item)
				}
			case *event.CallReconciled:
				if e.Finding == event.NotHappened {
					delete(permitted, e.Item)
				}
			case *event.ActionPermitted:
				if permitted[e.Item] && effects[e.Item] == event.Undeclared {
					t.Fatalf("seed %d: event %d permits a call again", seed, record.Seq)
				}
				if permitted[e.Item] {
					repeats++
				}
				permitted[e.Item] = true
			}
		}
	}
	if repeats == 0 {
		t.Error("no declared call was ever run again")
	}
}

func TestAContextThatAStepHoldsIsNeverChanged(t *testing.T) {
	for seed := range uint64(100) {
		var context projections.Context
		var held [][]event.Message
		var encodings []string
		applied := 0
		wander(t, seed, 80, func(d *driver) {
			for ; applied < len(d.log); applied++ {
				context.Apply(d.log[applied])
			}
			if d.work(event.ID{}).Kind == fold.CallModel {
				held = append(held, context.Messages())
				encodings = append(encodings, flat(context.Messages()))
			}
		})
		for i, messages := range held {
			if flat(messages) != encodings[i] {
				t.Fatalf("seed %d: context %d was %s, and has become %s", seed, i, encodings[i], flat(messages))
			}
		}
	}
}

func TestAContextFoldedFromItsStartEqualsOneFoldedFromTheBeginning(t *testing.T) {
	for seed := range uint64(60) {
		d := wander(t, seed, 120, func(*driver) {})
		var whole, part projections.Context
		whole.SkipReplaced(d.state.Replaced)
		part.SkipReplaced(d.state.Replaced)
		for _, record := range d.log {
			whole.Apply(record)
			if record.Seq >= d.state.ContextStart() {
				part.Apply(record)
			}
		}
		if got, want := flat(part.Messages()), flat(whole.Messages()); got != want {
			t.Fatalf("seed %d: got %s, want %s", seed, got, want)
		}
	}
}
