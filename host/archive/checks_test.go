package archive_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/host/runner/echo"
)

func TestAValueOutsideItsSetIsRefused(t *testing.T) {
	h, file := emptyHost(t), exported(t, 3)
	for _, c := range []struct{ key, from, to string }{
		{"status", `"status":"completed"`, `"status":"Completed"`},
		{"status", `"status":"completed",`, ``},
		{"terminal", `"terminal":"completed"`, `"terminal":"done"`},
		{"terminal", `"terminal":"completed"`, `"terminal":"inProgress"`},
		{"kind", `"terminal":"completed"`, `"terminal":"failed","error":{"kind":"oops"}`},
		{"outcome", `"outcome":"started"`, `"outcome":"Started"`},
		{"type", `"type":"userMessage"`, `"type":"user"`},
		{"effort", `"turn.started","event":{`, `"turn.started","event":{"effort":"hard",`},
		{"gate", `"type":"agentMessage"`, `"type":"agentMessage","call":{"gate":"open"}`},
		{"effect", `"type":"agentMessage"`, `"type":"agentMessage","call":{"effect":"readonly"}`},
	} {
		err := refusedAt(t, h, strings.Replace(file, c.from, c.to, 1))
		if refused, ok := errors.AsType[*codec.EnumError](err); !ok || refused.Key != c.key {
			t.Errorf("%s: %v", c.to, err)
		}
	}
}

// compacted returns a closed session of long turns, all of which a prune can free.
func compacted(t *testing.T) (*host.Host, host.ID) {
	h := must(host.New(host.Config{Store: must(disk.New(t.TempDir(), disk.Options{SegmentSize: 1 << 10})), NewRunner: echo.New}))
	s := must(h.Start(t.Context(), host.StartOptions{}))
	for i := range 4 {
		must(s.Await(t.Context(), must(s.Submit(t.Context(), host.NewID(), host.StartTurn{Input: host.Input{Text: fmt.Sprintf("%-900d", i)}})).Subject))
	}
	must(s.Submit(t.Context(), host.NewID(), host.Compact{}))
	must(s.Await(t.Context(), must(s.Submit(t.Context(), host.NewID(), first)).Subject))
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	return h, s.ID()
}

func TestAValueInsideACheckpointIsCheckedToo(t *testing.T) {
	h, id := compacted(t)
	must(h.Prune(t.Context(), id, host.PruneOptions{KeepTurns: 1}))
	view := must(h.Read(t.Context(), id))
	base := must(view.Base(t.Context()))
	base.State = bytes.Replace(base.State, []byte("completed"), []byte("Completed"), 1)
	err := emptyHost(t).Import(t.Context(), id, base, func(yield func(eventlog.Record, error) bool) {
		for record, err := range view.History(t.Context()) {
			if _, ok := record.Event.(*event.Checkpoint); ok {
				record.Event = base
			}
			if !yield(record, err) {
				return
			}
		}
	})
	if !errors.As(err, new(*codec.EnumError)) {
		t.Errorf("got %v", err)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAnExportOutlastsAPrune(t *testing.T) {
	for _, afterLines := range []int{0, 1, 12} {
		h, id := compacted(t)
		view := must(h.Read(t.Context(), id))
		var file strings.Builder
		pruneWhenDue := func() {
			if strings.Count(file.String(), "\n") == afterLines {
				must(h.Prune(t.Context(), id, host.PruneOptions{KeepTurns: 1}))
			}
		}
		pruneWhenDue()
		err := archive.Export(t.Context(), writerFunc(func(line []byte) (int, error) {
			defer pruneWhenDue()
			return file.Write(line)
		}), view)
		if err != nil || !strings.Contains(file.String(), `"restart":true`) {
			t.Fatalf("with a prune after %d lines: %v, or the export was not overtaken", afterLines, err)
		}
		elsewhere := emptyHost(t)
		must(archive.Import(t.Context(), elsewhere, strings.NewReader(file.String())))
		if export(t, elsewhere, id) != export(t, h, id) {
			t.Errorf("with a prune after %d lines, the import differs from the pruned session", afterLines)
		}
	}
}

func TestAFormat1ExportImports(t *testing.T) {
	h, file := emptyHost(t), must(os.Open("testdata/format1-pruned.jsonl"))
	defer file.Close()
	id := must(archive.Import(t.Context(), h, file))
	must(h.Verify(t.Context(), id))
	view := must(h.Read(t.Context(), id))
	if context := must(view.Context(t.Context())); len(context) != 6 || context[0].Text != "first" || view.Preview != "" {
		t.Errorf("the context is %v, and the preview %q", context, view.Preview)
	}
}

// BenchmarkImportLongLine should report the same rate at each size.
func BenchmarkImportLongLine(b *testing.B) {
	for _, mib := range []int{1, 10, 100} {
		b.Run(fmt.Sprintf("MiB=%d", mib), func(b *testing.B) {
			line := `{"refoldExport":3,"padding":"` + strings.Repeat("x", mib<<20) + `"}`
			b.SetBytes(int64(len(line)))
			for b.Loop() {
				if _, err := archive.Import(b.Context(), nil, strings.NewReader(line)); !errors.Is(err, archive.ErrNewer) {
					b.Fatal(err)
				}
			}
		})
	}
}
