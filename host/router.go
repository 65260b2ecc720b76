package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// The router decides where a session is, takes each errand there, and follows the session if it moves.
// Whether this host may then run it is a rule of package fold: see [fold.State.LoadsFor] and [fold.State.NeedsHost].

const (
	// A session that is leased and not answered for, as during a load or a prune, is asked for again
	// after unansweredDelay. Once that has gone on for unansweredLimit, the errand fails with an [*InUseError].
	unansweredDelay = 25 * time.Millisecond
	unansweredLimit = 5 * time.Second

	// unreachableDelay is the pause before the engine tries again for a session that it cannot have just now.
	unreachableDelay = 250 * time.Millisecond
)

// errand is something to be done with a session, in whichever of three places it is. Each part must be safe to repeat.
type errand struct {
	// here is for a session that this host has loaded.
	here func(*Session) error
	// elsewhere asks the host that has it, and returns [eventlog.ErrNotAnswered] if none does. With nil, such a session is an [*InUseError].
	elsewhere func() error
	// stored is given the lease of a session that no host has. It must load the session, or free that lease.
	stored func(*stored.Writer) error

	// partOfDrain says that a closing host waits for the caller, and so still does the errand. It must not load the session.
	partOfDrain bool
}

// route does an errand wherever its session is.
func (h *Host) route(ctx context.Context, id ID, e errand) error {
	canAsk := e.elsewhere != nil && h.abilities.Relay != nil
	for waited := time.Duration(0); ctx.Err() == nil; {
		err := h.routeOnce(ctx, id, e, canAsk)
		switch {
		case hasMoved(err):
		case is[*InUseError](err) && canAsk && waited < unansweredLimit:
			waited += unansweredDelay
			_ = clock.Sleep(ctx, h.cfg.Clock, unansweredDelay)
		default:
			return err
		}
	}
	return ctx.Err()
}

func (h *Host) routeOnce(ctx context.Context, id ID, e errand, canAsk bool) error {
	if s := h.sessions.get(id); s != nil {
		return e.here(s)
	}
	switch {
	case h.Closing() && !e.partOfDrain:
		return ErrClosed
	case canAsk && !h.sessions.has(id):
		if err := e.elsewhere(); !errors.Is(err, eventlog.ErrNotAnswered) {
			return err
		}
	}
	release, err := h.sessions.claim(ctx, id, e.partOfDrain)
	if err != nil {
		return err
	}
	defer release()
	switch {
	case h.sessions.get(id) != nil:
		return &NotLoadedError{Session: id} // Another caller has just loaded it, so the next try finds it here.
	case !h.Durable():
		return &NotFoundError{Session: id}
	}
	w, err := h.lease(ctx, id)
	if err != nil {
		return err
	}
	return h.containPanic(w, e.stored)
}

// containPanic calls use. If a decision panics, that fails this session's errand and frees its lease.
func (h *Host) containPanic(w *stored.Writer, use func(*stored.Writer) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			h.cfg.Logger.Error("loading a session panicked", "session", w.State.Header.Session, "stack", string(debug.Stack()))
			err = errors.Join(&loop.PanicError{Cause: fmt.Sprint(cause)}, w.Abandon())
		}
	}()
	return use(w)
}

// hasMoved reports whether err says only that a session is no longer where it was looked for.
func hasMoved(err error) bool { return is[*NotLoadedError](err) || is[*LeaseLostError](err) }

// hasClosed is hasMoved for a caller that had nothing to store, and so need not hear of a failed append.
func hasClosed(err error) bool { return hasMoved(err) || is[*AppendError](err) }

// isUnreachable reports whether err is about a session's host or store, and may pass, rather than about the session itself.
func isUnreachable(err error) bool {
	if full, ok := errors.AsType[*BackpressuredError](err); ok && full.Unstored {
		return true
	}
	return hasClosed(err) || is[*InUseError](err) || is[*LimitError](err) || is[*StorageError](err)
}

// persist calls try until it no longer fails for a reason that may pass.
func (h *Host) persist(ctx context.Context, try func() error) error {
	for {
		err := try()
		if !isUnreachable(err) {
			return err
		}
		if err := clock.Sleep(ctx, h.cfg.Clock, unreachableDelay); err != nil {
			return err
		}
	}
}

// Session returns a session that is loaded in this host. Otherwise the error says where
// it is: a [*NotLoadedError], an [*InUseError] or a [*NotFoundError]. Any other error is the store's.
func (h *Host) Session(ctx context.Context, id ID) (*Session, error) {
	if s := h.sessions.get(id); s != nil {
		s.loop.UsedBy(loop.HandleHolder)
		return s, nil
	}
	return nil, cmp.Or(h.checkNotElsewhere(ctx, id), error(&NotLoadedError{Session: id}))
}

// checkNotElsewhere returns an [*InUseError] if another host has a session, and a [*NotFoundError] if it does not exist.
func (h *Host) checkNotElsewhere(ctx context.Context, id ID) error {
	leased, err := h.cfg.Store.Leased(ctx, id)
	if err == nil && leased && !h.sessions.has(id) {
		return &InUseError{Session: id}
	}
	return err
}

// currentView returns a session after the commands that this host has been given for it, or as it is stored.
func (h *Host) currentView(ctx context.Context, id ID) (*View, error) {
	if s := h.sessions.get(id); s != nil {
		if view, err := s.View(ctx); !hasClosed(err) {
			return view, err
		}
	}
	return h.source.Read(ctx, id)
}

// lease takes a session's lease, and folds its log.
func (h *Host) lease(ctx context.Context, id ID) (w *stored.Writer, err error) {
	began := h.cfg.Clock.Now()
	err = h.makingRoom(ctx, func() (err error) {
		w, err = h.source.Lease(ctx, id)
		return err
	})
	if err == nil {
		h.cfg.Observer.Loaded(w.Replayed, h.cfg.Clock.Now().Sub(began))
	}
	return w, err
}

// keepRoomForChildren refuses to load a session unless the store could still lease a line of descendants below it.
// So however many parents wait, some child can run. own is how many leases the session itself has yet to take.
func (h *Host) keepRoomForChildren(ctx context.Context, session *fold.Header, own int) error {
	limited := h.abilities.Limited
	if limited == nil {
		return nil
	}
	return h.makingRoom(ctx, func() error { return limited.CheckSpare(own + max(0, fold.MaxDepth-session.Depth)) })
}

// makingRoom calls try, and again for as long as the store is at its limit and idle sessions can be unloaded.
func (h *Host) makingRoom(ctx context.Context, try func() error) error {
	for {
		err := try()
		if !is[*LimitError](err) || ctx.Err() != nil {
			return err
		}
		if evicted := h.evictIdle(ctx); !evicted {
			return err
		}
	}
}

// evictIdle unloads the eighth of the idle sessions that has been idle longest, and reports whether any has gone.
func (h *Host) evictIdle(ctx context.Context) (evicted bool) {
	// One of them may be a child that has just begun to wake the very parent which the caller has claimed.
	ctx, cancel := clock.WithTimeout(ctx, h.cfg.Clock, unansweredLimit)
	defer cancel()
	idle := slices.DeleteFunc(h.sessions.all(), func(s *Session) bool { return s.loop.IdleSince() == 0 })
	slices.SortFunc(idle, func(a, b *Session) int { return cmp.Compare(a.loop.IdleSince(), b.loop.IdleSince()) })
	for i, s := range idle {
		if evicted && i > len(idle)/8 {
			break
		}
		s.loop.Evict(ctx)
		evicted = evicted || s.loop.Leaving()
	}
	return evicted
}

// detached calls work, and returns early if ctx ends first. The work then goes on, and abandoned, unless it is nil, is given its result.
func detached[T any](ctx context.Context, work func() (T, error), abandoned func(T)) (T, error) {
	if ctx.Done() == nil {
		return work()
	}
	var result, none T
	done := make(chan error)
	go func() {
		var err error
		result, err = work()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil && abandoned != nil {
				abandoned(result)
			}
		}
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
