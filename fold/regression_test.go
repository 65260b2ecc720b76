package fold_test

import (
	"errors"
	"math"
	"strconv"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// These states come from no run of the rules, but an imported file can describe them.

var (
	regressEnv                  = fold.Env{Room: 1 << 40, Policy: fold.Policy{Mode: event.PromptUnmatched, Ceiling: event.PromptUnmatched}}
	regressTurn, regressCall    = event.ID{1}, event.ID{2}
	regressSession, regressOpen = event.ID{3}, fold.Open{Command: event.ID{4}}
)

func regressApply(s *fold.State, events ...event.Event) (err error) {
	for _, e := range events {
		err = errors.Join(err, s.Apply(event.Record{Seq: s.Header.Seq + 1, Event: e}))
	}
	return err
}

// regressState returns a session whose running turn has made one call.
func regressState(t *testing.T) *fold.State {
	t.Helper()
	s, _, err := fold.Create(fold.Start{Open: regressOpen, Session: regressSession}, nil, regressEnv)
	if err == nil {
		err = regressApply(s, &event.TurnStarted{Turn: regressTurn},
			&event.ItemStarted{ID: regressCall, Turn: regressTurn, Type: event.ToolCall, Status: event.InProgress, Call: &event.Call{}})
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestRecoverAvoidsARequestIDThatTheLogHasUsed(t *testing.T) {
	s := regressState(t)
	// The request, the resume and the request's closing come before its successor.
	successor := event.Derive(regressSession, strconv.Itoa(int(s.Header.Seq)+4))
	if err := regressApply(s, &event.ApprovalRequested{Approval: successor, Turn: regressTurn, Item: regressCall}); err != nil {
		t.Fatal(err)
	}
	if _, err := fold.Recover(s, regressOpen, regressEnv); err != nil {
		t.Fatal(err)
	}
	if w := s.Waiting(); w == nil || w.Approval.Approval == successor {
		t.Fatalf("waiting on %+v, want an approval under a new id", w)
	}
}

func TestOneMessageOfATypeIsOpenAtATime(t *testing.T) {
	s := regressState(t)
	message := event.ItemStarted{ID: event.ID{5}, Turn: regressTurn, Type: event.AgentMessage, Status: event.InProgress}
	if err := regressApply(s, &message); err != nil {
		t.Fatal(err)
	}
	message.ID = event.ID{6}
	if _, refused := errors.AsType[*fold.InvariantError](regressApply(s, &message)); !refused {
		t.Fatal("a second agent message opened, which leaves no room for the model's reasoning")
	}
}

func TestRestoreRefusesAStateThatWouldPanicARule(t *testing.T) {
	message := event.Item{Turn: regressTurn, Type: event.Reasoning}
	approval := &event.ApprovalRequested{Approval: event.ID{7}, Turn: regressTurn, Item: regressCall}
	for name, spoil := range map[string]func(*fold.State){
		"no position":       func(s *fold.State) { s.Header.Seq = 0 },
		"the last position": func(s *fold.State) { s.Header.Seq = math.MaxUint64 },
		"an invalid pin":    func(s *fold.State) { s.Header.Pins[0].Value = "{" },
		"twin messages":     func(s *fold.State) { s.Turn.Messages = []event.Item{message, message} },
		"a pending request that is resolved": func(s *fold.State) {
			_ = regressApply(s, approval, &event.ApprovalResolved{Approval: approval.Approval, Item: regressCall, Decision: event.Abort})
			s.Turn.Waiting = &fold.Request{Approval: approval}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := regressState(t)
			spoil(s)
			if _, err := fold.Restore(s.Snapshot().Encode(), func() []byte { return nil }); !errors.Is(err, fold.ErrSnapshot) {
				t.Fatalf("got %v, want ErrSnapshot", err)
			}
		})
	}
}

func TestTheQueueGoesOnWhenAResumeLowersTheBudgetOfTheRunningTurn(t *testing.T) {
	d := newDriver(t)
	for _, line := range []string{"start", `turn a "first"`, `turn b "second"`, "reply correct=again"} {
		d.run(line)
	}
	d.record(fold.Attach(d.state, fold.Open{Command: d.id("attach"), Settings: event.Settings{TurnBudget: 1}}, d.env))
	if turn := d.state.Turn; turn == nil || turn.ID != d.id("b") {
		t.Errorf("the running turn is %+v, want the queued one", turn)
	}
}
