package agenttest

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

// waitLimit turns a wait that would hang a test into a failure that says what was awaited.
const waitLimit = time.Minute

// T is the part of [testing.TB] that a [Host] uses.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
	Context() context.Context
}

// Host is a [host.Host] on a temporary data directory, which a test can crash and
// restart. Its own methods fail the test on any error, so call them from the test's goroutine.
//
// A crash is what kill -9 does to the log: the host stores nothing more, not even
// that it stopped, and its leases are freed. It starts no more model calls or
// tools. Go cannot stop those that are running, so their contexts are cancelled
// and their results are lost.
type Host struct {
	// Host is the host of the present process. Restart replaces it.
	*host.Host
	// Config is what the next Restart uses. Change it to test a deploy of other tools or another ceiling.
	Config host.Config

	t       T
	dir     string
	process *process
	clock   *clock
	closing sync.WaitGroup // of the hosts that have crashed
}

// NewHost starts a host, which is closed when the test ends. It supplies the
// Store itself. Pool defaults to "agenttest", so a restart carries turns on unasked.
func NewHost(t T, config host.Config) *Host {
	t.Helper()
	config.Pool = cmp.Or(config.Pool, "agenttest")
	h := &Host{Config: config, t: t, dir: t.TempDir(), clock: newClock()}
	h.start()
	t.Cleanup(func() {
		h.Crash() // a drain would wait for any tool that the test has left blocked
		h.closing.Wait()
	})
	return h
}

func (h *Host) start() {
	h.t.Helper()
	store, err := disk.New(h.dir, disk.Options{})
	h.check("open the data directory", err)
	h.process = newProcess()
	config := h.Config
	config.Store = crashableStore{Store: store, process: h.process}
	config.Logger = slog.New(untilKilled{cmp.Or(config.Logger, slog.Default()).Handler(), h.process})
	config.Clock = cmp.Or[host.Clock](config.Clock, h.clock)
	if config.NewRunner != nil {
		config.NewRunner = h.process.runners(config.NewRunner)
	}
	started, err := host.New(config)
	h.check("start the host", err)
	h.Host = started
}

// Dir returns the data directory, which the refold command can read.
func (h *Host) Dir() string { return h.dir }

// CrashAt has the host crash when it next reaches point. It returns at once.
func (h *Host) CrashAt(point Point) { h.process.setCrashPoint(point) }

// Alive returns a context that ends when the present host crashes. Use it for a wait that a crash may cut short.
func (h *Host) Alive() context.Context { return h.process.alive }

// AwaitCrash waits until the host has crashed at the point that [Host.CrashAt] chose.
func (h *Host) AwaitCrash() {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), waitLimit)
	defer cancel()
	select {
	case <-h.Alive().Done():
	case <-ctx.Done():
		h.t.Fatalf("agenttest: the host did not reach its crash point within %v", waitLimit)
	}
}

// Crash kills the host now.
func (h *Host) Crash() {
	h.process.kill()
	crashed := h.Host
	// This only ends the dead host's goroutines and runners. Whatever it tries to store fails.
	h.closing.Go(func() { _ = crashed.Close(context.Background()) })
}

// Restart starts a new host on the same data directory. If the present one has
// not crashed, Restart first closes it as a deploy does: it drains, and hands its turns over.
func (h *Host) Restart() {
	h.t.Helper()
	if !h.process.dead() {
		err := h.Close(h.t.Context())
		if !h.process.dead() { // it may have reached its crash point while it drained
			h.check("close the host", err)
		}
	}
	h.Crash()
	h.start()
}

// NewSession starts a session with the given labels, which may be nil, and returns its id.
func (h *Host) NewSession(labels host.Labels) host.ID {
	h.t.Helper()
	session, err := h.Create(h.t.Context(), host.StartOptions{Labels: labels})
	h.check("start a session", err)
	return session
}

// Do submits a command under a new id.
func (h *Host) Do(session host.ID, command host.Command) host.Ack {
	h.t.Helper()
	ack, err := h.Submit(h.t.Context(), session, host.NewID(), command)
	h.check("submit "+string(command.Method()), err)
	return ack
}

// Prompt starts a turn and returns its id, without waiting for it.
func (h *Host) Prompt(session host.ID, text string) (turn host.ID) {
	h.t.Helper()
	return h.Do(session, host.StartTurn{Input: host.Input{Text: text}}).Subject
}

// Result waits for a turn to end.
func (h *Host) Result(session, turn host.ID) host.TurnResult {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), waitLimit)
	defer cancel()
	result, err := h.Await(ctx, session, turn)
	h.check("wait for the turn to end", err)
	return result
}

// Pending waits until the session's turn is parked on an approval or a question, and returns that.
func (h *Host) Pending(session host.ID) *host.Request {
	h.t.Helper()
	return h.awaitView(session, "an approval or a question", func(view *host.View) bool { return view.Pending() != nil }).Pending()
}

// Waiting waits until the session's turn cannot go on, and returns what it waits for.
func (h *Host) Waiting(session host.ID) fold.Wait {
	h.t.Helper()
	return h.awaitView(session, "a wait", func(view *host.View) bool {
		// After a crash, a view foresees the waits that the next load will begin. Their time is not running yet.
		isForeseen := stored.StateOf(view).Header.Seq > view.Seq
		return view.WaitingFor.Kind != "" && !isForeseen
	}).WaitingFor
}

// awaitView waits for a view of the session that is wanted, and fails the test if its work ends first.
func (h *Host) awaitView(session host.ID, what string, wanted func(*host.View) bool) *host.View {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), waitLimit)
	defer cancel()
	view := h.view(session)
	if wanted(view) {
		return view
	}
	for e, err := range h.Subscribe(ctx, session, view.LastIdle()) {
		h.check("wait for "+what, err)
		if e.Fact == nil || e.Cursor.Seq <= view.Seq {
			continue
		}
		if view = h.view(session); wanted(view) {
			return view
		}
		if !view.Busy() && len(view.Queue()) == 0 {
			break
		}
	}
	h.t.Fatalf("agenttest: the session's work ended while %s was awaited", what)
	return nil
}

// Complete gives a deferred call its result, as its job would. call is the [agent.Call.Key], which is also the ID of its wait.
func (h *Host) Complete(session, call host.ID, result string) {
	h.t.Helper()
	h.Do(session, host.CompleteCall{Call: call, Result: result})
}

// Now returns the time on the host's clock.
func (h *Host) Now() time.Time { return h.clock.Now() }

// Advance moves the host's clock forward, for this host and those that follow it. Deadlines,
// sleeps and timeouts that have begun fall due, so first see with [Host.Waiting] that they have.
func (h *Host) Advance(d time.Duration) {
	h.t.Helper()
	if h.Config.Clock != nil {
		h.t.Fatalf("agenttest: Advance moves the default clock, and this host's Config has one of its own")
	}
	for _, loaded := range h.Loaded() {
		h.view(loaded.Session) // This returns only once the session has set the timer for its last commit.
	}
	h.clock.advance(d)
}

// Calls returns the session's tool calls that have ended, as its log has them.
func (h *Host) Calls(session host.ID) []event.Item {
	h.t.Helper()
	var calls []event.Item
	for e, err := range h.view(session).After(h.t.Context(), host.Cursor{}) {
		h.check("read the session", err)
		if item, ok := e.Fact.(*event.ItemEnded); ok && item.Type == event.ToolCall {
			calls = append(calls, event.Item(*item))
		}
	}
	return calls
}

func (h *Host) view(session host.ID) *host.View {
	h.t.Helper()
	view, err := h.View(h.t.Context(), session)
	h.check("read the session", err)
	return view
}

func (h *Host) check(doing string, err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatalf("agenttest: cannot %s: %v", doing, err)
	}
}
