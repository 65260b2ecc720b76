package main

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

// interruptedWriter calls interrupt during its first write.
type interruptedWriter struct {
	written   strings.Builder
	interrupt func()
}

func (w *interruptedWriter) Write(data []byte) (int, error) {
	if w.written.Len() == 0 {
		w.interrupt()
	}
	return w.written.Write(data)
}

// storeCompactedSession stores a session of many segments, all but the last few of which a prune can free.
func storeCompactedSession(t *testing.T, dir string, turns int) (*host.Host, host.ID) {
	ctx := t.Context()
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{SegmentSize: 2 << 10})), NewRunner: echo.New}))
	session := must(h.Start(ctx, host.StartOptions{}))
	complete := func(command host.Command) {
		ack := must(session.Submit(ctx, host.NewID(), command))
		must(session.Await(ctx, ack.Subject))
	}
	for turn := range turns {
		if turn == turns-1 {
			complete(host.Compact{})
		}
		complete(host.StartTurn{Input: host.Input{Text: fmt.Sprintf("prompt-%d %s", turn, strings.Repeat("x", 3000))}})
	}
	if err := session.Close(ctx); err != nil {
		t.Fatal(err)
	}
	return h, session.ID()
}

func TestShowMarksAReplacedTurn(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	h, id := storeCompactedSession(t, dir, 2)
	defer h.Close(ctx)
	view := must(h.View(ctx, id))
	edit := host.StartTurn{Input: host.Input{Text: "reworded"}, Replaces: must(view.Replacement(ctx, view.LastTurn.Turn))}
	must(h.Submit(ctx, id, host.NewID(), edit))
	for asJSON, want := range map[bool]int{false: 1, true: 2} { // the turn, or its prompt and its answer
		var output strings.Builder
		a := newApp(&cli{storeFlags: storeFlags{DataDir: pathValue(dir)}})
		a.stdout = bufio.NewWriter(&output)
		err := (&showCmd{sessionArg: sessionArg{id.String()}, JSON: asJSON}).Run(ctx, a)
		_ = a.stdout.Flush()
		if got := strings.Count(output.String(), "replaced"); err != nil || got != want {
			t.Errorf("%d are marked, want %d; error %v", got, want, err)
		}
	}
}

func TestShowAndEventsGoOnAfterAPruneOvertakesThem(t *testing.T) {
	for _, name := range []string{"show", "events"} {
		t.Run(name, func(t *testing.T) {
			ctx, dir := t.Context(), t.TempDir()
			h, id := storeCompactedSession(t, dir, 12)
			defer h.Close(ctx)

			output := &interruptedWriter{interrupt: func() { must(h.Prune(ctx, id, host.PruneOptions{KeepTurns: 1})) }}
			a := newApp(&cli{storeFlags: storeFlags{DataDir: pathValue(dir)}})
			a.stdout = bufio.NewWriter(output)
			run := (&showCmd{sessionArg: sessionArg{id.String()}}).Run
			if name == "events" {
				run = (&eventsCmd{sessionArg: sessionArg{id.String()}}).Run
			}
			if err := run(ctx, a); err != nil {
				t.Fatal(err)
			}
			_ = a.stdout.Flush()

			for prompt, want := range map[string]bool{"prompt-0 ": true, "prompt-6 ": false, "prompt-11 ": true} {
				if got := strings.Contains(output.written.String(), prompt); got != want {
					t.Errorf("%q is printed: %v, want %v", prompt, got, want)
				}
			}
		})
	}
}
