package host

import (
	"cmp"
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// load stores a leased session's recovery, and returns the session for [Host.activate]. It frees the lease if it
// fails, and also, returning no session, if nobody has asked for one that turns out only to wait. If forCommand is
// set, the recovery starts nothing, so that a command can be decided first.
func (h *Host) load(ctx context.Context, w *stored.Writer, o OpenOptions, env fold.Env, forCommand bool) (*Session, error) {
	if !h.canRun(o) {
		return nil, errors.Join(&RunnerError{ErrNoRunner}, w.Abandon())
	}
	state := w.State
	r := &recovery{host: h, writer: w, open: o, env: env.Holding(state), wanted: forCommand || o.user == loop.HandleHolder}
	r.open.Command = cmp.Or(o.Command, NewID())
	r.env.AdmitSuspect = h.suspects.admitter(state.Header.Session)
	// Building a runner may be what kills the hosts of a turn, so that turn's crash is stored first. An opener's own
	// runner is built first all the same: if that fails, it is no reason to delay the turn.
	r.storesFirst = state.HasContinuingWork() && (o.NewRunner == nil || o.user != loop.HandleHolder)
	r.env.Draining = forCommand || r.storesFirst

	runner, err := r.run(ctx)
	if runner == nil {
		h.suspects.release(state.Header.Session)
		return nil, errors.Join(err, w.Abandon())
	}
	return h.newSession(w, runner, o), nil
}

// recovery is the first commits of a load.
type recovery struct {
	host   *Host
	writer *stored.Writer
	open   OpenOptions
	env    fold.Env

	wanted      bool // a caller needs the session loaded, even if it has nothing to do
	storesFirst bool // the recovery is stored before the runner is built
	hasStored   bool // so the log says that this host has the session
}

// run returns the runner to load the session with, or nil if it is not to be loaded.
func (r *recovery) run(ctx context.Context) (Runner, error) {
	h, state := r.host, r.writer.State
	events := h.setbacks.record(state, r.env)
	open := h.foldOpen(r.open)
	open.Unasked = !r.wanted
	recovered, err := fold.Recover(state, open, r.env)
	if err == nil {
		err = h.keepRoomForChildren(ctx, &state.Header, 0)
	}
	if err != nil {
		return nil, err
	}
	events = append(events, recovered...)
	if r.storesFirst {
		return r.storeThenBuild(ctx, events)
	}
	runner, err := r.buildRunner(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.store(events); err != nil {
		return nil, errors.Join(err, closeRunner(runner))
	}
	return runner, nil
}

func (r *recovery) storeThenBuild(ctx context.Context, events []event.Event) (Runner, error) {
	h, state, env := r.host, r.writer.State, r.env
	env.Draining = false
	if !r.wanted && state.Turn == nil {
		events = append(events, fold.Launch(state, env)...) // A turn that has only begun has no call to permit.
	}
	if err := r.store(events); err != nil || !r.wanted && state.MayUnload(env) {
		return nil, err
	}
	runner, err := r.buildRunner(ctx)
	if err == nil {
		return runner, nil
	}
	if ctx.Err() == nil {
		if err := r.store(fold.RunnerFailed(state, err.Error(), env)); err != nil {
			return nil, err
		}
	}
	// The next load must not take what is left for the work of a host that died.
	if err := r.store(fold.HandOver(state, r.env)); err != nil {
		return nil, err
	}
	if r.wanted || ctx.Err() != nil || state.NeedsOwnTimer(env) && !r.open.forParent {
		return nil, err
	}
	h.cfg.Logger.Warn("a session's runner could not be built, so its turn waits or has failed", "session", state.Header.Session, "error", err)
	return nil, nil
}

func (r *recovery) buildRunner(ctx context.Context) (Runner, error) {
	state := r.writer.State
	if !r.wanted && state.OnlyDelivers(r.env) {
		return r.host.newLazyRunner(state.Header, r.open.NewRunner), nil
	}
	return r.host.newRunner(ctx, &state.Header, r.open.NewRunner)
}

func (r *recovery) store(events []event.Event) error {
	header := &r.writer.State.Header
	if err := r.writer.Append(events, r.env.Now); err != nil {
		if r.hasStored && isUnreachable(err) {
			r.host.beginSetback(header.Session, nil, r.open.NewRunner)
		}
		return err
	}
	r.hasStored = true
	r.host.setbacks.end(header.Session)
	r.host.tellFamily(header, events)
	return nil
}
