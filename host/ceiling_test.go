package host_test

import (
	"maps"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

func (w *world) setMode(s *host.Session, mode event.Mode) error {
	return w.try(s, host.SetApprovalMode{Mode: mode})
}

func TestTheCeilingIsTheSealedModeAndNeverTheCurrentOne(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		for _, mode := range []event.Mode{event.DenyUnmatched, event.OnRequest, event.PromptUnmatched, event.AllowAll} {
			if w.ok(w.setMode(s, mode)); s.Summary().Mode.Mode != mode {
				t.Fatalf("the mode is %v, want %s", s.Summary().Mode, mode)
			}
		}
	}, policy(event.AllowAll, ""))
}

func TestAHostSealedAtPromptUnmatchedMayOnlyNarrowToDenyUnmatched(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		for _, mode := range []event.Mode{event.AllowAll, event.OnRequest} {
			err := w.setMode(s, mode)
			w.rejected(event.AboveCeiling, err)
			if got := *refused[*fold.CeilingError](w, err); got != (fold.CeilingError{Requested: mode, Ceiling: event.PromptUnmatched}) {
				t.Errorf("got %+v", got)
			}
		}
		w.ok(w.setMode(s, event.DenyUnmatched))
		w.ok(w.setMode(s, event.PromptUnmatched))
	})
}

func TestOnRequestIsIncomparableWithBothPromptModes(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		w.rejected(event.AboveCeiling, w.setMode(s, event.PromptUnmatched))
		w.rejected(event.AboveCeiling, w.setMode(s, event.DenyUnmatched))
	}, policy(event.OnRequest, ""))
}

func TestStartingInAModeIsNoWeakerAGateThanSwitchingToIt(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		before, start := w.files(), host.StartOptions{Session: host.NewID(), Mode: event.AllowAll}
		w.rejected(event.AboveCeiling, errorOf(w.Start(w.Context(), start)))
		if !maps.Equal(before, w.files()) || len(w.puppet.bindings) > 0 {
			t.Error("a refused start made something")
		}
		if start.Mode = event.DenyUnmatched; must(w.Start(w.Context(), start)).Summary().Mode.Mode != event.DenyUnmatched {
			t.Error("the starting mode was not taken")
		}
	})
}

func TestEveryAcceptedChangeAppendsOneAuditFact(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s, id := w.start(), host.NewID()
		followed := w.follow(s)
		for range 2 {
			must(s.Submit(w.Context(), id, host.SetApprovalMode{Mode: event.DenyUnmatched, Client: "editor"}))
		}
		if ack := w.submit(s, host.SetApprovalMode{Mode: event.DenyUnmatched}); ack.Outcome != event.Noop || ack.Mode.Command != id {
			t.Errorf("selecting the same mode got %+v", ack)
		}
		want := event.ModeChanged{Mode: event.DenyUnmatched, Previous: event.PromptUnmatched, Command: id, Client: "editor"}
		if audit := facts[*event.ModeChanged](w, w.view(s)); len(audit) != 1 || *audit[0] != want || len(followed.events) != 1 {
			t.Errorf("logged %+v and sent %d view events, want one of %+v", audit, len(followed.events), want)
		}
	})
}

func TestTheLastModeIsReportedAndEnforcedAfterAKill(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.ok(w.setMode(s, event.DenyUnmatched))
		w = w.killed()
		s = w.resume(s.ID())
		w.turns(s, "write")
		w.reply("", "write")
		if mode := s.Summary().Mode; mode.Mode != event.DenyUnmatched || mode.Source != event.FromReplay ||
			w.items(w.view(s), event.ToolCall)[0].Status != event.Rejected || len(w.puppet.actions) > 0 {
			t.Errorf("the mode is %+v, and %d actions ran", mode, len(w.puppet.actions))
		}
	}, policy(event.AllowAll, ""))
}

func TestALowerCeilingNarrowsAResumeAndAForkAndCreditsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		id := w.start().ID()
		w = w.killed(policy(event.DenyUnmatched, event.PromptUnmatched))
		forking, resuming := host.OpenOptions{Command: host.NewID()}, host.OpenOptions{Command: host.NewID()}
		fork := must(w.Fork(w.Context(), id, host.ForkOptions{OpenOptions: forking}))
		for command, s := range map[host.ID]*host.Session{forking.Command: fork, resuming.Command: must(w.Resume(w.Context(), id, resuming))} {
			want := event.ModeChanged{Mode: event.DenyUnmatched, Previous: event.AllowAll, Command: command}
			if audit := facts[*event.ModeChanged](w, w.view(s)); len(audit) != 1 || *audit[0] != want || s.Summary().Mode.Mode != want.Mode {
				t.Errorf("logged %+v, want %+v", audit, want)
			}
		}
	}, policy(event.AllowAll, ""))
}
