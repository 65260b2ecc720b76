package archive_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/host/runner/echo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func emptyHost(t *testing.T) *host.Host {
	return hostWith(t, echo.New)
}

func hostWith(t *testing.T, runner host.RunnerFactory) *host.Host {
	h := must(host.New(host.Config{Store: must(disk.New(t.TempDir(), disk.Options{})), NewRunner: runner, DrainTimeout: -1}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	return h
}

var (
	firstID = host.ID{9}
	first   = host.StartTurn{Input: host.Input{Text: "naïve <🌍>\r\n\x1b\u2028", Images: []event.Image{{MediaType: "image/png", Data: []byte{0xff, 0}}}}}
)

// exported returns the export of a session of three turns, of which keep are not pruned.
func exported(t *testing.T, keep int) string {
	h := emptyHost(t)
	s := must(h.Start(t.Context(), host.StartOptions{}))
	for _, id := range []host.ID{firstID, host.NewID(), host.NewID()} {
		must(s.Await(t.Context(), must(s.Submit(t.Context(), id, first)).Subject))
	}
	if err := s.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	must(h.Prune(t.Context(), s.ID(), host.PruneOptions{KeepTurns: keep}))
	return export(t, h, s.ID())
}

func export(t *testing.T, h *host.Host, id host.ID) string {
	var out strings.Builder
	if err := archive.Export(t.Context(), &out, must(h.Read(t.Context(), id))); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func sortedKeys(file string) string {
	var out bytes.Buffer
	for line := range strings.Lines(file) {
		var value any
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.UseNumber()
		_ = decoder.Decode(&value)
		_ = json.NewEncoder(&out).Encode(value)
	}
	return out.String()
}

func TestARoundTripLosesNothingHoweverTheFileWasSaved(t *testing.T) {
	for _, keep := range []int{3, 1, 0} {
		file := exported(t, keep)
		for name, saved := range map[string]string{
			"as it is":         file,
			"no final newline": strings.TrimSpace(file),
			"BOM, CRLF, blank": "\uFEFF\r\n" + strings.ReplaceAll(file, "\n", "\r\n \r\n"),
			"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)),
			"other key order":  sortedKeys(file),
		} {
			h := emptyHost(t)
			id, err := archive.Import(t.Context(), h, strings.NewReader(saved))
			if err != nil || export(t, h, id) != file {
				t.Fatalf("keeping %d turns, %s: the session differs (%v)", keep, name, err)
			}
			must(h.Verify(t.Context(), id))
			if _, err := archive.Import(t.Context(), h, strings.NewReader(saved)); !errors.As(err, new(*eventlog.ExistsError)) {
				t.Errorf("a second import gave %v", err)
			}
			if !must(must(h.Resume(t.Context(), id, host.OpenOptions{})).Submit(t.Context(), firstID, first)).Replayed || h.Close(t.Context()) != nil {
				t.Error("the ledger was lost")
			}
		}
	}
}

func refusedAt(t *testing.T, h *host.Host, file string) *archive.LineError {
	t.Helper()
	_, err := archive.Import(t.Context(), h, strings.NewReader(file))
	atLine, ok := errors.AsType[*archive.LineError](err)
	if !ok || countSessions(t.Context(), h) > 0 {
		t.Fatalf("got %v, or a session was left", err)
	}
	return atLine
}

func TestAFileThatWasCutShortIsRefused(t *testing.T) {
	h, file := emptyHost(t), exported(t, 3)
	for cut := 1; cut < len(file)-1; cut++ {
		if file[cut-1] == '\n' || cut%97 == 0 && file[cut] < 0x80 && cut > strings.Index(file, "\n") {
			if err := refusedAt(t, h, file[:cut]); !errors.Is(err, archive.ErrCutShort) {
				t.Fatalf("cut at %d: %v", cut, err)
			}
		}
	}
}

func TestTheLineThatCannotBeReadIsNamed(t *testing.T) {
	h, lines := emptyHost(t), slices.Collect(strings.Lines(exported(t, 3)))
	for name, change := range map[string]func(string) string{
		"not JSON":      func(string) string { return "garbage\n" },
		"missing":       func(string) string { return "" },
		"not UTF-8":     func(line string) string { return strings.Replace(line, "lashlang", "lash\xff", 1) },
		"unknown kind":  func(line string) string { return strings.Replace(line, "fact.pinned", "fact.later", 1) },
		"unknown field": func(line string) string { return strings.Replace(line, `"plugin"`, `"later":1,"plugin"`, 1) },
		"invalid pin":   func(line string) string { return strings.Replace(line, "lashlang", "cobol", 1) },
		"split command": func(line string) string { return strings.Replace(line, `"commit":1`, `"commit":3`, 1) },
	} {
		changed := slices.Clone(lines)
		changed[3] = change(changed[3])
		if err := refusedAt(t, h, strings.Join(changed, "")); err.Line != 4 {
			t.Errorf("%s: %v", name, err)
		}
	}
	for file, want := range map[string]error{"": archive.ErrNotExport, "# Refold session": archive.ErrNotExport, `{"refoldExport":4,"later":1}`: archive.ErrNewer} {
		if err := refusedAt(t, h, file); !errors.Is(err, want) {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func TestAFailedReadAfterTheClosingLineIsReportedAsItself(t *testing.T) {
	broken := errors.New("the pipe broke")
	_, err := archive.Import(t.Context(), emptyHost(t), io.MultiReader(strings.NewReader(exported(t, 3)), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) {
		t.Fatalf("got %v, want the reader's error", err)
	}
}

func countSessions(ctx context.Context, h *host.Host) int {
	page := must(h.Find(ctx, host.Query{}))
	return len(page.Sessions) + len(page.Unreadable)
}
