package fold_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

var fuzzEnv = fold.Env{Now: 1, Continues: true, Room: 1 << 40, Policy: fold.Policy{Mode: event.PromptUnmatched, Ceiling: event.PromptUnmatched}}

// fuzzMove is a command or a report, which returns its events.
type fuzzMove func(*fold.State) []event.Event

func fuzzCommand(command func(pending event.ID) fold.Command) fuzzMove {
	return func(s *fold.State) []event.Event {
		pending := event.ID{1}
		switch w := s.Waiting(); {
		case w != nil && w.Approval != nil:
			pending = w.Approval.Approval
		case w != nil:
			pending = w.Prompt.Prompt
		}
		intake, err := fold.NewIntake(event.ID{0xc0, byte(s.Header.Seq)}, command(pending))
		if err != nil {
			return nil
		}
		_, events, _ := fold.Decide(s, intake, fuzzEnv)
		return events
	}
}

func fuzzPlain(command fold.Command) fuzzMove {
	return fuzzCommand(func(event.ID) fold.Command { return command })
}

func fuzzReport(report fold.Report) fuzzMove {
	return func(s *fold.State) []event.Event {
		work := s.Work()
		if len(work) == 0 {
			return nil
		}
		return fold.Record(s, work[len(work)-1], report, fuzzEnv)
	}
}

// fuzzMoves are in an order that takes a new session through every kind of state.
var fuzzMoves = []fuzzMove{
	fuzzPlain(fold.StartTurn{Input: event.Input{Text: "first"}}),
	fuzzReport(fold.Streaming{Type: event.Reasoning}),
	fuzzReport(fold.Streaming{Type: event.AgentMessage}),
	fuzzPlain(fold.StartTurn{Input: event.Input{Text: "queued"}}),
	fuzzReport(fold.Replied{Reply: fold.Reply{Calls: []event.Call{{Tool: "rm"}, {Tool: "ask", Questions: []event.Question{{Text: "?"}}}}}}),
	fuzzPlain(fold.StartTurn{Input: event.Input{Text: "steer"}, IfBusy: fold.IfBusySteer}),
	fuzzCommand(func(id event.ID) fold.Command { return fold.DecideApproval{Approval: id, Choice: fold.AllowSession} }),
	fuzzReport(fold.Acted{Output: "done"}),
	fuzzCommand(func(id event.ID) fold.Command {
		return fold.AnswerPrompt{Prompt: id, Answers: []event.Answer{{Question: "q1", Text: "yes"}}}
	}),
	fuzzPlain(fold.Compact{}),
	fuzzReport(fold.Read{Through: 1 << 20}),
	fuzzReport(fold.Replied{Reply: fold.Reply{Answer: "bye", Usage: &event.Usage{Input: 1}}}),
	fuzzReport(fold.Replied{Summary: "so far"}),
	fuzzReport(fold.Replied{Reply: fold.Reply{Compact: true}}),
	fuzzReport(fold.Replied{Summary: "in the turn"}),
	fuzzReport(fold.Replied{Reply: fold.Reply{Calls: []event.Call{
		{Tool: "look", Effect: event.ReadOnly, Gate: event.Exempt}, {Tool: "see", Effect: event.ReadOnly, Gate: event.Exempt}, {Tool: "child", Child: "role", Gate: event.Exempt},
	}}}),
	fuzzReport(fold.Acted{Output: "seen"}),
	func(s *fold.State) []event.Event { return fold.HandOver(s, fuzzEnv) },
	func(s *fold.State) []event.Event { return fold.Launch(s, fuzzEnv) },
	fuzzReport(fold.Acted{Output: "looked"}),
	fuzzReport(fold.ChildCreated{}),
	fuzzReport(fold.ChildUsed{Usage: event.Usage{Input: 3}}),
	fuzzReport(fold.ChildAsked{Request: fold.Request{Approval: &event.ApprovalRequested{Approval: event.ID{6}, Call: event.Call{Tool: "rm"}}}}),
	fuzzPlain(fold.Interrupt{Retract: true}),
	fuzzReport(fold.ChildLost{}),
	fuzzPlain(fold.StartTurn{Input: event.Input{Text: "wait"}}),
	fuzzReport(fold.Replied{Reply: fold.Reply{Calls: []event.Call{
		{Tool: "job", Gate: event.Exempt}, {Tool: "pay", Gate: event.Exempt, Reconciles: true}, {Tool: "page", ByClient: true},
	}}}),
	fuzzReport(fold.Deferred{For: time.Hour}),
	fuzzReport(fold.Acted{Ending: fold.AnswerLost}),
	func(s *fold.State) []event.Event { return fold.Launch(s, fuzzEnv) },
	fuzzPlain(fold.Cancel{}),
	fuzzReport(fold.Reconciled{Finding: event.Happened}),
	fuzzPlain(fold.StartTurn{Input: event.Input{Text: "retry"}}),
	fuzzReport(fold.Replied{Postponed: &fold.Postponed{}}),
	fuzzPlain(fold.SetApprovalMode{Mode: event.DenyUnmatched}),
	fuzzPlain(fold.SetFactsIfUnset{Plugins: fold.RlmSessionConfig{Dialect: new(fold.TypeScript)}.Options()}),
	func(s *fold.State) []event.Event { return fold.Shutdown(s, fuzzEnv) },
	func(s *fold.State) []event.Event {
		events, _ := fold.Recover(s, fold.Open{Command: event.ID{2}}, fuzzEnv)
		return events
	},
	func(s *fold.State) []event.Event {
		if s.Busy() {
			return nil
		}
		source := s.Header
		events, _ := fold.Fork(s, &source, nil, fold.ForkOf{Open: fold.Open{Command: event.ID{3}}}, fuzzEnv)
		return events
	},
}

// FuzzSnapshot restores any bytes, and plays commands and reports on what is
// accepted. No rule may panic, and the events must replay to the same state.
func FuzzSnapshot(f *testing.F) {
	state, _, err := fold.Create(fold.Start{Open: fold.Open{Command: event.ID{4}}, Session: event.ID{5}}, nil, fuzzEnv)
	if err != nil {
		f.Fatal(err)
	}
	var script []byte
	for i := range fuzzMoves {
		script = append(script, byte(i))
	}
	for i, move := range fuzzMoves {
		f.Add(state.Snapshot().Encode(), []byte{}, append(script[i:len(script):len(script)], script...))
		move(state)
	}

	f.Fuzz(func(t *testing.T, data, base, script []byte) {
		restore := func() (*fold.State, error) { return fold.Restore(data, func() []byte { return base }) }
		var live *fold.State
		var err error
		budget.Check(t, len(data)+len(base), func() { live, err = restore() })
		if err != nil {
			if !errors.Is(err, fold.ErrSnapshot) {
				t.Fatalf("got %v, want ErrSnapshot", err)
			}
			return
		}
		replayed, _ := restore()
		for _, move := range script[:min(len(script), 64)] {
			for _, e := range fuzzMoves[int(move)%len(fuzzMoves)](live) {
				if err := replayed.Apply(event.Record{Seq: replayed.Header.Seq + 1, Time: fuzzEnv.Now, Event: e}); err != nil {
					t.Fatalf("a decided event does not replay: %v", err)
				}
			}
		}
		whole := live.Snapshot().EncodeWhole()
		if !bytes.Equal(whole, replayed.Snapshot().EncodeWhole()) {
			t.Fatal("the live state differs from the replay of its events")
		}
		if _, err := fold.Restore(whole, func() []byte { return nil }); err != nil {
			t.Fatalf("a state that the rules reached does not restore: %v", err)
		}
	})
}
