package archive_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
)

func fuzzMust(tb testing.TB, what string, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("%s: %v", what, err)
	}
}

// fuzzHost returns an empty host whose runner answers, or makes a call that needs approval when told to.
func fuzzHost(tb testing.TB) *host.Host {
	tb.Helper()
	store, err := disk.New(tb.TempDir(), disk.Options{})
	fuzzMust(tb, "store", err)
	runner := host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		if len(step.Input) > 0 && step.Input[0].Text == "call" {
			return host.Reply{Calls: []event.Call{{Tool: "rm"}}}, nil
		}
		step.Say("ok")
		_, err := step.Context(ctx)
		return host.Reply{}, err
	})
	h, err := host.New(host.Config{Store: store, NewRunner: runner.New})
	fuzzMust(tb, "host", err)
	tb.Cleanup(func() { fuzzMust(tb, "close", h.Close(context.Background())) })
	return h
}

func fuzzExport(tb testing.TB, h *host.Host, id host.ID) []byte {
	tb.Helper()
	view, err := h.Read(tb.Context(), id)
	fuzzMust(tb, "read", err)
	var file bytes.Buffer
	fuzzMust(tb, "export", archive.Export(tb.Context(), &file, view))
	return file.Bytes()
}

// fuzzSeeds adds a session when it is new, parked on an approval with a turn queued, closed, and pruned.
func fuzzSeeds(f *testing.F) {
	f.Helper()
	ctx, h := f.Context(), fuzzHost(f)
	s, err := h.Start(ctx, host.StartOptions{})
	fuzzMust(f, "start", err)
	f.Add(fuzzExport(f, h, s.ID()), []byte{})

	for _, text := range []string{"call", "queued"} {
		_, err = s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: text}})
		fuzzMust(f, "submit", err)
	}
	for e, err := range s.Subscribe(ctx, host.Cursor{}) {
		fuzzMust(f, "subscribe", err)
		if _, parked := e.Fact.(*event.ApprovalRequested); parked {
			break
		}
	}
	f.Add(fuzzExport(f, h, s.ID()), []byte{})

	fuzzMust(f, "close", s.Close(ctx))
	f.Add(fuzzExport(f, h, s.ID()), []byte{8, 9, 20, 20})
	_, err = h.Prune(ctx, s.ID(), host.PruneOptions{})
	fuzzMust(f, "prune", err)
	f.Add(fuzzExport(f, h, s.ID()), []byte{})
}

var fuzzPosition = regexp.MustCompile(`^{"(seq|end)":(\d+)`)

// fuzzShuffle moves one line for each pair of bytes, or drops it if they agree, and then
// renumbers the events. Changing bytes alone would seldom get a new order past the check for gaps.
func fuzzShuffle(file, moves []byte) []byte {
	lines := slices.Collect(bytes.Lines(file))
	if len(lines) < 2 || len(moves) < 2 {
		return file
	}
	next := 1
	if first := fuzzPosition.FindSubmatch(lines[1]); first != nil {
		next, _ = strconv.Atoi(string(first[2]))
	}
	for ; len(moves) >= 2 && len(lines) > 0; moves = moves[2:] {
		from, to := int(moves[0])%len(lines), int(moves[1])%len(lines)
		line := lines[from]
		if lines = slices.Delete(lines, from, from+1); to != from {
			lines = slices.Insert(lines, to, line)
		}
	}
	for i, line := range lines {
		if bytes.HasPrefix(line, []byte(`{"seq"`)) {
			next++
		}
		lines[i] = fuzzPosition.ReplaceAll(line, fmt.Appendf(nil, `{"$1":%d`, next-1))
	}
	return bytes.Join(lines, nil)
}

// FuzzImport imports any file. A refusal names a line and stores nothing. What
// is accepted verifies, survives a round trip, resumes and runs a turn.
func FuzzImport(f *testing.F) {
	fuzzSeeds(f)
	f.Fuzz(func(t *testing.T, file, moves []byte) {
		file = fuzzShuffle(file, moves)
		ctx, h := t.Context(), fuzzHost(t)
		var id host.ID
		var err error
		budget.Check(t, len(file), func() { id, err = archive.Import(ctx, h, bytes.NewReader(file)) })
		if err != nil {
			stored := countSessions(ctx, h)
			if _, typed := errors.AsType[*archive.LineError](err); !typed || stored > 0 {
				t.Fatalf("got %v and %d sessions, want a LineError and none", err, stored)
			}
			return
		}
		_, err = h.Verify(ctx, id)
		fuzzMust(t, "verify", err)

		exported, second := fuzzExport(t, h, id), fuzzHost(t)
		_, err = archive.Import(ctx, second, bytes.NewReader(exported))
		fuzzMust(t, "import of the export", err)
		if again := fuzzExport(t, second, id); !bytes.Equal(exported, again) {
			t.Fatalf("a round trip changed\n%s\nto\n%s", exported, again)
		}

		s, err := h.Resume(ctx, id, host.OpenOptions{})
		fuzzMust(t, "resume", err)
		ack, err := s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: "go on"}, IfBusy: fold.IfBusyReplace})
		fuzzMust(t, "submit", err)
		_, err = s.Await(ctx, ack.Subject)
		fuzzMust(t, "await", err)
	})
}
