package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Runner is the model and the tools of one session. It needs no state of its
// own: the session calls Step until a reply asks for nothing more, and between
// steps it records each call, asks for approval, calls Act and records the
// result. Each Step is handed all that from the log, so a turn can go on in another process.
//
// The session makes one call at a time, except that calls which the runner has
// declared [event.ReadOnly] run together. When a turn is cancelled it cancels ctx
// and moves on without waiting, so a call that ignores ctx may overlap the
// next. A panic fails the turn, or leaves the action's outcome unknown. Errors are logged and shown, so
// they must hold no secret. A Runner that is an [io.Closer] is closed with its session.
type Runner interface {
	// Step makes one model call. If a crash cuts it short, a continuing turn makes it again.
	// An error fails the turn; use an [*event.TurnError] to say how. A [fold.Postponed] has the step made again after a wait.
	Step(ctx context.Context, step *Step) (Reply, error)

	// Act runs a call whose item and permission are stored. It is called at most
	// once for each, crash or no crash, unless the call declares an [event.Effect].
	// The model is shown the result or the error. See [ErrOutcomeUnknown] for errors that say more.
	Act(ctx context.Context, action Action) (string, error)
}

// Action is a permitted call.
type Action struct {
	// Item is the call's idempotency key. It is the same each time that this call runs, and
	// no other call has it, even if the session's id is used again or a backup is restored.
	Item ID
	event.Call
	// Attempt counts the call's runs, from 1. For a [Reconciler], it is the last that was permitted.
	Attempt int

	Session   ID
	Turn      ID
	Labels    Labels
	Workspace string // as in [Step.Workspace]

	run *actionRun
}

// RunnerFactory builds a session's runner, once for each open that loads the
// session or brings a factory. ctx ends with the open. An error refuses the open.
type RunnerFactory func(ctx context.Context, session Binding) (Runner, error)

// Binding is what a runner is built for. None of it changes while the session is loaded.
type Binding struct {
	Session   ID
	Workspace string
	Dialect   fold.Dialect
	Labels    Labels    // as they were at the open
	Pins      fold.Pins // likewise; [Step.Pins] has any that were added since

	// Roles is empty, unless a call made this session. It then holds the [event.Call.Child]
	// of each call from the root session down, and says which runner to build.
	Roles []string

	Logger *slog.Logger // the host's
}

// StepFunc is a runner with no tools. Its New method is a [RunnerFactory].
type StepFunc func(ctx context.Context, step *Step) (Reply, error)

// Step calls f.
func (f StepFunc) Step(ctx context.Context, step *Step) (Reply, error) { return f(ctx, step) }

// Act fails.
func (StepFunc) Act(context.Context, Action) (string, error) {
	return "", errors.New("this runner has no tools")
}

// New returns f, for every session.
func (f StepFunc) New(context.Context, Binding) (Runner, error) { return f, nil }

// newRunner builds a session's runner, with the open's factory or else the host's.
func (h *Host) newRunner(ctx context.Context, session *fold.Header, build RunnerFactory) (runner Runner, err error) {
	if build == nil {
		build = h.cfg.NewRunner
	}
	if build == nil {
		return nil, &RunnerError{ErrNoRunner}
	}
	// The factory may be running on a goroutine of the host's, where a panic would end the process.
	defer func() {
		if cause := recover(); cause != nil {
			h.cfg.Logger.Error("a runner's factory panicked", "session", session.Session, "stack", string(debug.Stack()))
			runner, err = nil, &RunnerError{fmt.Errorf("its factory panicked: %v", cause)}
		}
	}()
	runner, err = build(ctx, Binding{
		Session: session.Session, Workspace: session.Workspace, Dialect: session.Pins.Rlm().RunningDialect(),
		Labels: session.Pins.Labels(), Pins: slices.Clone(session.Pins), Roles: slices.Clone(session.Roles), Logger: h.cfg.Logger,
	})
	if err != nil {
		return nil, &RunnerError{err}
	}
	return runner, nil
}

// runners is a session's runner, and its successor if an open has brought one.
type runners struct {
	current, next Runner
	factory       RunnerFactory // that an open brought, if one did; the session's children are built with it
	retiring      sync.WaitGroup

	closed   chan struct{} // closed once every runner is
	closeErr error
}

func (r *runners) replace(next Runner, factory RunnerFactory) {
	if next != nil {
		r.retire(r.next)
		r.next, r.factory = next, factory
	}
}

// promote lets the successor take over. It must be called only while no call is under way.
func (r *runners) promote() {
	if r.next != nil {
		r.retire(r.current)
		r.current, r.next = r.next, nil
	}
}

// retire closes a runner beside the loop. Nobody is left to hear how that went.
func (r *runners) retire(old Runner) {
	if old != nil {
		r.retiring.Go(func() { _ = closeRunner(old) })
	}
}

// close starts closing every runner in the background, since that can be slow. It first calls awaitCalls there.
func (r *runners) close(background *sync.WaitGroup, awaitCalls func()) {
	r.retire(r.next)
	background.Go(func() {
		awaitCalls()
		r.closeErr = closeRunner(r.current)
		r.retiring.Wait()
		close(r.closed)
	})
}

func (r *runners) awaitClosed(ctx context.Context) error {
	select {
	case <-r.closed:
		return r.closeErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func closeRunner(runner Runner) error {
	if closer, ok := runner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
