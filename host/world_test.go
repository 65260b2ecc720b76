package host_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/host/stored"
)

// world is a host on real files, in a bubble: its clock moves only when the test
// sleeps, settle waits until it has nothing left to do, and a goroutine that outlives the test fails it.
type world struct {
	*testing.T
	*host.Host
	dir     string
	options []option
	puppet  *puppet
}

type setup struct {
	host.Config
	disk   disk.Options
	memory int64 // if it is ephemeral
	wrap   func(eventlog.Store) eventlog.Store
}

type option func(*setup)

func ephemeral(s *setup)     { s.memory = 64 << 20 }
func echoing(s *setup)       { s.NewRunner = echo.New }
func smallSegments(s *setup) { s.disk.SegmentSize = 2 << 10 }

func ending(s *setup)   { s.Interrupted = host.End }
func unpooled(s *setup) { s.Pool = host.NoPool }

func memory(limit int64) option { return func(s *setup) { s.memory = limit } }

func policy(mode, ceiling event.Mode) option {
	return func(s *setup) { s.Approval = host.Policy{Mode: mode, Ceiling: ceiling} }
}

func inWorld(t *testing.T, test func(*world), options ...option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newWorld(t, t.TempDir(), options...)) })
}

func onBothProfiles(t *testing.T, test func(*world), options ...option) {
	t.Run("durable", func(t *testing.T) { inWorld(t, test, options...) })
	t.Run("ephemeral", func(t *testing.T) { inWorld(t, test, append(options, ephemeral)...) })
}

func newWorld(t *testing.T, dir string, options ...option) *world {
	w := newUnsettledWorld(t, dir, options...)
	w.settle() // The host has adopted what it can.
	return w
}

// newUnsettledWorld also works outside a bubble. That is the place for a test with a
// goroutine that never waits, since a bubble's clock stands still while anything runs.
func newUnsettledWorld(t *testing.T, dir string, options ...option) *world {
	w := &world{T: t, dir: dir, options: options, puppet: &puppet{}}
	s := setup{Config: host.Config{NewRunner: w.puppet.New, Logger: slog.New(slog.DiscardHandler)}}
	for _, option := range options {
		option(&s)
	}
	s.Store = must(disk.New(dir, s.disk))
	if s.memory > 0 {
		s.Store, s.Catalog = ring.New(s.memory), s.Store
	}
	if s.wrap != nil {
		s.Store = s.wrap(s.Store)
	}
	w.Host = must(host.New(s.Config))
	t.Cleanup(func() { _ = w.Close(context.Background()) })
	return w
}

// beside returns another host on the same files.
func (w *world) beside(options ...option) *world {
	return newWorld(w.T, w.dir, slices.Concat(w.options, options)...)
}

// restarted closes the host and returns the next.
func (w *world) restarted(options ...option) *world {
	w.ok(w.Close(w.Context()))
	return w.beside(options...)
}

// killed returns a host on the files as a kill would leave them now.
func (w *world) killed(options ...option) *world {
	w.settle()
	dir := w.TempDir()
	w.ok(os.CopyFS(dir, os.DirFS(w.dir)))
	return newWorld(w.T, dir, slices.Concat(w.options, options)...)
}

func (*world) settle() { synctest.Wait() }

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) start() *host.Session { return w.startWith(nil) }

func (w *world) startWith(plugins host.PluginOptions) *host.Session {
	w.Helper()
	s, err := w.Start(w.Context(), host.StartOptions{OpenOptions: host.OpenOptions{Plugins: plugins}})
	w.ok(err)
	return s
}

func (w *world) resume(id host.ID) *host.Session {
	w.Helper()
	s, err := w.Resume(w.Context(), id, host.OpenOptions{})
	w.ok(err)
	w.settle()
	return s
}

func (w *world) try(s *host.Session, command host.Command) error {
	_, err := s.Submit(w.Context(), host.NewID(), command)
	w.settle()
	return err
}

func (w *world) submit(s *host.Session, command host.Command) host.Ack {
	w.Helper()
	ack, err := s.Submit(w.Context(), host.NewID(), command)
	w.ok(err)
	w.settle()
	return ack
}

func say(text string) host.StartTurn { return host.StartTurn{Input: host.Input{Text: text}} }

// turns submits each prompt once the host is idle, and returns the turns' ids.
func (w *world) turns(s *host.Session, prompts ...string) (ids []host.ID) {
	w.Helper()
	for _, prompt := range prompts {
		ids = append(ids, w.submit(s, say(prompt)).Subject)
	}
	return ids
}

func numbered(n, size int) (prompts []string) {
	for i := range n {
		prompts = append(prompts, fmt.Sprintf("%-*d", size, i))
	}
	return prompts
}

func (w *world) view(s *host.Session) *host.View {
	w.Helper()
	w.settle()
	view, err := s.View(w.Context())
	w.ok(err)
	return view
}

func (w *world) read(id host.ID) *host.View {
	w.Helper()
	view, err := w.Read(w.Context(), id)
	w.ok(err)
	return view
}

func (w *world) list() host.Page { return must(w.Find(w.Context(), host.Query{Stored: true})) }

// items returns what is kept of the transcript, of one type.
func (w *world) items(view *host.View, kind event.ItemType) (items []event.Item) {
	w.Helper()
	for entry, err := range view.Transcript(w.Context(), must(view.Earliest(w.Context()))) {
		if w.ok(err); entry.Type == kind {
			items = append(items, entry.Item)
		}
	}
	return items
}

func (w *world) wantPrompts(view *host.View, want ...string) {
	w.Helper()
	var got []string
	for _, item := range w.items(view, event.UserMessage) {
		got = append(got, item.Text)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("the prompts are %.30q, want %.30q", got, want)
	}
}

// facts returns the logged events of one type.
func facts[E event.Event](w *world, view *host.View) (found []E) {
	w.Helper()
	for record, err := range view.Records(w.Context(), must(view.Earliest(w.Context())).Seq+1) {
		w.ok(err)
		if e, ok := record.Event.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

func refused[E error](w *world, err error) E {
	w.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		w.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

func (w *world) rejected(reason event.Outcome, err error) {
	w.Helper()
	if got := refused[*host.Rejection](w, err).Reason; got != reason {
		w.Fatalf("rejected with %s, want %s", got, reason)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func firstError[T any](seq func(func(T, error) bool)) error {
	for _, err := range seq {
		if err != nil {
			return err
		}
	}
	return nil
}

// files returns all that is under the data directory.
func (w *world) files() map[string]string {
	files := map[string]string{}
	w.ok(filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if files[path] = ""; err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

func (w *world) glob(id host.ID, pattern string) []string {
	return must(filepath.Glob(filepath.Join(w.dir, "sessions", id.String(), pattern)))
}

// puppet is a runner whose every call waits for the test to finish it.
type puppet struct {
	mu       sync.Mutex
	bindings []host.Binding
	steps    []*host.Step
	actions  []host.Action
	replies  chan host.Reply
	results  chan string
}

func (p *puppet) New(_ context.Context, binding host.Binding) (host.Runner, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bindings = append(p.bindings, binding); p.replies == nil {
		p.replies, p.results = make(chan host.Reply), make(chan string)
	}
	return p, nil
}

func receive[T any](ctx context.Context, from chan T) (value T, err error) {
	select {
	case value = <-from:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return value, err
}

func (p *puppet) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	p.mu.Lock()
	p.steps = append(p.steps, step)
	p.mu.Unlock()
	return receive(ctx, p.replies)
}

func (p *puppet) Act(ctx context.Context, action host.Action) (string, error) {
	p.mu.Lock()
	p.actions = append(p.actions, action)
	p.mu.Unlock()
	return receive(ctx, p.results)
}

func offer[T any](w *world, to chan T, value T) bool {
	defer w.settle()
	w.settle()
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// step returns the latest model call.
func (w *world) step() *host.Step {
	w.settle()
	return w.puppet.steps[len(w.puppet.steps)-1]
}

// reply ends the model call that is under way, with calls to tools.
func (w *world) reply(text string, tools ...string) {
	w.Helper()
	reply := host.Reply{Answer: text}
	for _, tool := range tools {
		reply.Calls = append(reply.Calls, event.Call{Tool: tool})
	}
	if !offer(w, w.puppet.replies, reply) {
		w.Fatal("the model is not being called")
	}
}

func (w *world) finishAction(result string) {
	w.Helper()
	if !offer(w, w.puppet.results, result) {
		w.Fatal("no action is running")
	}
}

func (w *world) decide(s *host.Session, choice fold.Choice) {
	w.Helper()
	w.submit(s, host.DecideApproval{Approval: stored.StateOf(w.view(s)).Waiting().Approval.Approval, Choice: choice})
}

// recorder is a follower that keeps what it is handed.
type recorder struct {
	events []host.ViewEvent
	closed error
}

func (r *recorder) Observe(e host.ViewEvent) { r.events = append(r.events, e) }
func (r *recorder) Closed(cause error)       { r.closed = cause }

func (w *world) follow(s *host.Session) *recorder {
	r := &recorder{}
	w.ok(s.Follow(r, nil))
	return r
}
