package chat_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/chat"
)

const apiKey = "sk-very-secret"

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == childFlag {
		serveChild(os.Args[2])
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in %.2000q", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in %.2000q", part, text)
		}
	}
}

func onDisk(dir string) eventlog.Store { return must(disk.New(dir, disk.Options{})) }

func inBothStores(t *testing.T, test func(*testing.T, eventlog.Store)) {
	t.Run("ring", func(t *testing.T) { test(t, ring.New(64<<20)) })
	t.Run("disk", func(t *testing.T) { test(t, onDisk(t.TempDir())) })
}

// setup is what a test changes about its world.
type setup struct {
	chat.Config
	store  eventlog.Store
	mode   event.Mode // default allowAll
	start  host.StartOptions
	resume host.ID
}

// world is a real host with one session.
type world struct {
	*host.Session
	t *testing.T

	mu     sync.Mutex
	logged bytes.Buffer
	waits  []time.Duration
}

func open(t *testing.T, m *model, s setup) *world {
	w := &world{t: t}
	if s.BaseURL == "" {
		s.BaseURL = m.URL + "/v1"
	}
	if s.store == nil {
		s.store = ring.New(64 << 20)
	}
	if s.mode == "" {
		s.mode = event.AllowAll
	}
	s.APIKey, s.Model, s.Wait, s.Logger = apiKey, "small", w.wait, slog.New(slog.NewTextHandler(w, nil))
	h := must(host.New(host.Config{Store: s.store, NewRunner: must(chat.New(s.Config)).NewRunner, Approval: host.Policy{Mode: s.mode}}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	if s.resume == (host.ID{}) {
		w.Session = must(h.Start(t.Context(), s.start))
	} else {
		w.Session = must(h.Resume(t.Context(), s.resume, s.start.OpenOptions))
	}
	return w
}

func (w *world) wait(_ context.Context, d time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits = append(w.waits, d)
	return nil
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.logged.Write(p)
}

func (w *world) do(command host.Command) host.ID {
	return must(w.Submit(w.t.Context(), host.NewID(), command)).Subject
}

func (w *world) begin(prompt string) host.ID {
	return w.do(host.StartTurn{Input: host.Input{Text: prompt}})
}

func (w *world) end(turn host.ID) host.TurnResult { return must(w.Await(w.t.Context(), turn)) }
func (w *world) turn() host.TurnResult            { return w.end(w.begin("go")) }

// completes runs a turn that must succeed, and returns its answer.
func (w *world) completes() string {
	w.t.Helper()
	result := w.turn()
	if result.Terminal != event.Completed {
		w.t.Fatalf("the turn ended %s: %v", result.Terminal, result.Error)
	}
	return result.Answer
}

// await returns the session's first event of type E that passes every test, waiting for it if need be.
func await[E event.Event](w *world, tests ...func(E) bool) E {
next:
	for v, err := range w.Subscribe(w.t.Context(), host.Cursor{}) {
		if e, ok := must(v, err).Fact.(E); ok {
			for _, test := range tests {
				if !test(e) {
					continue next
				}
			}
			return e
		}
	}
	panic("the subscription ended")
}

func all[E event.Event](w *world) (found []E) {
	for v, err := range must(w.View(w.t.Context())).After(w.t.Context(), host.Cursor{}) {
		if e, ok := must(v, err).Fact.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

// items returns "status: text" for each ended item of a type.
func (w *world) items(kind event.ItemType) (found []string) {
	for _, item := range all[*event.ItemEnded](w) {
		if item.Type == kind {
			found = append(found, string(item.Status)+": "+item.Text)
		}
	}
	return found
}

// everything returns all that was logged, in the session or beside it.
func (w *world) everything() string {
	w.t.Helper()
	var events []event.Event
	for record, err := range must(w.View(w.t.Context())).Records(w.t.Context(), 1) {
		events = append(events, must(record, err).Event)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(must(json.Marshal(events))) + w.logged.String()
}
