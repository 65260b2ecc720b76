package fold_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

func (d *driver) runAll(lines ...string) {
	for _, line := range lines {
		d.run(line)
	}
}

// asksWithWarning reports whether the session waits for an approval that the guard has asked for.
func (d *driver) asksWithWarning() bool {
	request := d.state.Waiting()
	return request != nil && request.Approval != nil && request.Approval.Warning != nil
}

// A model asks for the same few payments over and over, while every kind of failure comes between.
// Whatever may have paid an order, it is paid again only if a person was warned, or if it is known not to have been.
func TestNoPaymentInDoubtIsRepeatedUnasked(t *testing.T) {
	moves := []string{
		`turn NEW "pay"`, `retry-turn NEW`, `cancel NEW`, `fail "broken"`, `compact NEW`, `reply summary=short`,
		`reply pay ORDER`, `reply pay ORDER`, `reply pay pay ORDER`, `reply pay:idempotent ORDER`, `reply pay reconcile=1s ORDER`,
		`lost "reset"`, `lost "reset"`, `unrun "refused"`, `defer 1m`, `done "paid"`, `wake`, `wake`, `found unknown`, `found notHappened`,
		`decide NEW allow_once`, `decide NEW abort`, `complete NEW "paid"`, `resolve NEW happened`, `resolve NEW did-not-happen`,
		`resume mode=allowAll interrupted=continue`, `resume mode=allowAll`, `fork`,
	}
	warnedRuns := 0
	for seed := range uint64(100) {
		d, random := newDriver(t), rand.New(rand.NewPCG(seed, 2))
		d.run("start mode=allowAll interrupted=continue")
		inDoubt, warned := map[event.ID]event.JSON{}, map[event.ID]bool{}
		calls := map[event.ID]event.JSON{}
		for i := range 200 {
			logged, move := len(d.log), moves[random.IntN(len(moves))]
			d.run(strings.NewReplacer("NEW", fmt.Sprint("c", i), "ORDER", fmt.Sprintf(`args={"order":%d}`, random.IntN(3))).Replace(move))
			if move == "fork" {
				continue
			}
			for _, record := range d.log[logged:] {
				switch e := record.Event.(type) {
				case *event.ItemStarted:
					if e.Call != nil {
						calls[e.ID] = e.Call.Args
					}
				case *event.ItemEnded:
					if e.OutcomeUnknown {
						inDoubt[e.ID] = e.Call.Args
					}
				case *event.CallResolved:
					delete(inDoubt, e.Call.Item)
					if e.Call.Standing == event.Happened {
						inDoubt[e.Call.Item] = calls[e.Call.Item]
					}
				case *event.ApprovalRequested:
					warned[e.Item] = e.Warning != nil
				case *event.ActionPermitted:
					for earlier, args := range inDoubt {
						if args == calls[e.Item] && !warned[e.Item] {
							t.Fatalf("seed %d: event %d repeats %s, and nobody was asked", seed, record.Seq, earlier)
						}
					}
					if warned[e.Item] {
						warnedRuns++
					}
				}
			}
		}
	}
	if warnedRuns == 0 {
		t.Error("no repeat was ever approved")
	}
}

// Whatever has happened, a session that is not idle has work, a person or a client to wait for, or a deadline.
func TestNoTurnIsLeftWithNothingToWaitFor(t *testing.T) {
	for seed := range uint64(100) {
		wander(t, seed, 120, func(d *driver) {
			s := d.state
			if s.Busy() && !d.env.Draining && len(s.Work()) == 0 && len(s.Waits()) == 0 {
				t.Fatalf("seed %d: after event %d nothing will happen", seed, len(d.log))
			}
			if len(s.Work()) > 0 && s.Due() == 0 || s.Deadline() != 0 && s.Due() == 0 {
				t.Fatalf("seed %d: after event %d no host would load the session", seed, len(d.log))
			}
		})
	}
}

func TestAFullGuardHoldsWholeToolsAndKeepsItsUnknownCalls(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll budget=1000", `turn a "pay"`, `reply pay args={"order":0}`, `lost "reset"`, "resolve r happened")
	const unknown = fold.MaxPastCalls + 10
	for i := range unknown {
		d.run(fmt.Sprintf(`reply mail args={"to":%d}`, i))
		if asks := d.asksWithWarning(); asks != (i > fold.MaxPastCalls) {
			t.Fatalf("after %d unknown calls, asks is %v", i, asks)
		} else if asks {
			d.run(fmt.Sprint("decide d", i, " allow_once"))
		}
		d.run(`lost "reset"`)
	}
	listed := d.state.UnknownCalls()
	if len(listed) != unknown || len(d.state.Guard.Calls) != unknown {
		t.Fatalf("the guard holds %d calls, and lists %d", len(d.state.Guard.Calls), len(listed))
	}
	for _, call := range listed {
		d.submit(event.Derive(call.Item, "resolve"), fold.ResolveCall{Call: call.Item}, words{})
	}
	if left := d.state.UnknownCalls(); len(left) > 0 {
		t.Fatalf("%d calls could not be resolved", len(left))
	}
	d.run(`reply pay args={"order":0}`)
	if !d.asksWithWarning() {
		t.Fatalf("the dropped call was repeated: %q", d.out)
	}
	d.runAll("decide all allow_session", `lost "reset"`, `reply pay args={"order":1}`)
	if d.state.Waiting() != nil || len(d.state.Guard.Calls) != fold.MaxPastCalls {
		t.Errorf("the guard holds %d calls, and after allow_session: %q", len(d.state.Guard.Calls), d.out)
	}
}

func TestErrorsNeverCrowdOutAnUnknownCall(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll budget=1000", `turn a "pay"`, "reply pay", `lost "reset"`)
	for range 2 * fold.MaxPastCalls {
		d.runAll("reply mail", `done "bounced" failed`)
	}
	if unknown := d.state.UnknownCalls(); len(unknown) != 1 || len(d.state.Guard.Tools) > 0 {
		t.Errorf("%d calls are unknown, and %q are guarded as a whole", len(unknown), d.state.Guard.Tools)
	}
}

func TestAPruneKeepsTheGuardAndNoTextButAnUnknownCalls(t *testing.T) {
	d := newDriver(t)
	d.runAll("start allow=*", `turn a "pay"`, `reply pay args={"order":"A1"}`, `lost "reset"`, `reply mail args={"to":"private"}`, `done "bounced" failed`, "reply")
	base := fold.NewBase(d.state, d.state.Header.Seq+1)
	if bytes.Contains(base.State, []byte("private")) {
		t.Error("the base has the arguments of a call that is not unknown")
	}
	var err error
	if d.state, err = fold.RestoreBase(base); err != nil {
		t.Fatal(err)
	}
	if err := fold.CheckImported(base); err != nil {
		t.Errorf("the base cannot be imported: %v", err)
	}
	if unknown := d.state.UnknownCalls(); len(unknown) != 1 || unknown[0].Args != `{"order":"A1"}` {
		t.Errorf("the unknown calls are %+v", unknown)
	}
	d.run(`turn b "again"`)
	for i, line := range []string{`reply pay args={"order":"A1"}`, `reply mail args={"to":"private"}`} {
		if d.run(line); !d.asksWithWarning() {
			t.Errorf("%s gave %q", line, d.out)
		}
		d.run(fmt.Sprint("decide d", i, " abort"))
	}
}

// Format 2 marked every call that a crash cut short, and had no child report afterwards.
func TestTheUnknownOutcomesOfAnOlderLogAreListed(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll", `turn a "pay"`, "reply pay", "cancel c1", `turn b "look"`, "reply look:readOnly", "cancel c2",
		`turn c "delegate"`, "reply cashier:child", "child-created", "cancel c3")
	for _, record := range d.log {
		if ended, ok := record.Event.(*event.ItemEnded); ok && ended.Call != nil {
			ended.OutcomeUnknown, ended.Unsettled = true, false
		}
	}
	state := d.replay(&fold.State{})
	var tools []string
	for _, call := range state.UnknownCalls() {
		tools = append(tools, call.Tool)
	}
	if got := strings.Join(tools, " "); got != "pay cashier" || state.Due() != 0 {
		t.Errorf("%q are unknown, and the session is due at %d", got, state.Due())
	}
}

func TestARepairKeepsTheGuardAndWaitsForNoChild(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll", `turn a "pay"`, "reply pay", `lost "reset"`, "reply cashier:child", "child-created")
	fold.EndSalvage(d.state, nil, fold.ForkOf{Open: fold.Open{Command: d.id("repair")}}, d.env)
	if unknown, work := d.state.UnknownCalls(), d.state.Work(); len(unknown) != 2 || len(work) > 0 {
		t.Errorf("the unknown calls are %+v, and the work is %+v", unknown, work)
	}
}

func TestAResultThatCannotBeStoredIsUnknown(t *testing.T) {
	d := newDriver(t)
	d.runAll("start mode=allowAll", `turn a "pay"`, "reply pay")
	huge := strings.Repeat("x", fold.MaxTextBytes+1)
	if _, err := fold.NewIntake(d.id("huge"), fold.CompleteCall{Call: d.call, Result: huge}); err == nil {
		t.Error("a completion past the limit was taken")
	}
	d.tell(fold.Acted{Output: huge})
	if len(d.state.UnknownCalls()) != 1 {
		t.Errorf("the call ended with %q", d.out)
	}
}
