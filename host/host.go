package host

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Host owns the sessions that one process has loaded. It is safe for concurrent use.
type Host struct {
	cfg     Config
	batches sync.Pool

	backlogOwner
	subscriptions subscriptions

	mu       sync.Mutex
	sessions map[ID]*Session
	claims   map[ID]chan struct{} // sessions being opened, pruned or deleted
	claimed  sync.WaitGroup
	watchers []*watcher // never changed in place
	closed   bool
}

// New returns a host. It reads and writes nothing until a session is asked for.
func New(cfg Config) (*Host, error) {
	if cfg.Store == nil || cfg.NewRunner == nil {
		return nil, &fold.InvalidError{Field: "the host's Config", Problem: "needs a Store and a NewRunner"}
	}
	var err error
	if cfg.Approval, err = cfg.Approval.Seal(); err != nil {
		return nil, err
	}
	if cfg.Store.Durable() {
		cfg.Catalog = cfg.Store
	} else {
		cfg.IdleTimeout = 0 // Unloading would be deleting.
	}
	cfg.Clock = cmp.Or[Clock](cfg.Clock, systemClock{})
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	cfg.Observer = cmp.Or[Observer](cfg.Observer, noObserver{})
	h := &Host{cfg: cfg, sessions: map[ID]*Session{}, claims: map[ID]chan struct{}{}}
	h.batches.New = func() any { return new(batch) }
	return h, nil
}

// Durable reports whether sessions outlive this host. It never changes.
func (h *Host) Durable() bool { return h.cfg.Store.Durable() }

// requireDurable refuses, on an ephemeral host, an operation that is about stored sessions.
func (h *Host) requireDurable(op string) error {
	if !h.Durable() {
		return &EphemeralError{op}
	}
	return nil
}

func (h *Host) env() fold.Env {
	env := fold.Env{Now: event.At(h.cfg.Clock.Now()), Policy: h.cfg.Approval, Room: math.MaxInt64}
	if bounded, ok := h.cfg.Store.(eventlog.Bounded); ok {
		env.Room = bounded.Room()
	}
	return env
}

// reportCorruption returns err, having told the observer if it is corruption.
func (h *Host) reportCorruption(err error) error {
	if is[*CorruptError](err) {
		h.cfg.Observer.CorruptionFound()
	}
	return err
}

// Session returns a session that is loaded in this host. Otherwise the error says where
// it is: a [*NotLoadedError], an [*InUseError] or a [*NotFoundError].
func (h *Host) Session(ctx context.Context, id ID) (*Session, error) {
	if s := h.loaded(id); s != nil {
		return s, nil
	}
	leased, err := h.cfg.Store.Leased(ctx, id)
	switch {
	case is[*NotFoundError](err):
		return nil, err
	case leased && !h.claiming(id):
		return nil, &InUseError{Session: id}
	}
	return nil, &NotLoadedError{id}
}

func (h *Host) loaded(id ID) *Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sessions[id]
}

func (h *Host) claiming(id ID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.claims[id] != nil || h.sessions[id] != nil
}

// claim waits until the caller alone may open, prune or delete a session.
func (h *Host) claim(ctx context.Context, id ID) (release func(), err error) {
	for {
		h.mu.Lock()
		other, closed := h.claims[id], h.closed
		if other == nil && !closed {
			break
		}
		h.mu.Unlock()
		if closed {
			return nil, ErrClosed
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer h.mu.Unlock()
	mine := make(chan struct{})
	h.claims[id] = mine
	h.claimed.Add(1)
	return func() {
		h.mu.Lock()
		delete(h.claims, id)
		h.mu.Unlock()
		close(mine)
		h.claimed.Done()
	}, nil
}

// Close answers the commands already submitted, cancels running turns, keeps
// queued ones, and frees every lease. If ctx ends first, closing goes on without the caller.
func (h *Host) Close(ctx context.Context) error {
	h.mu.Lock()
	h.closed = true
	h.mu.Unlock()
	h.subscriptions.wakeAll()

	done := make(chan error, 1)
	go func() {
		h.claimed.Wait()
		h.mu.Lock()
		sessions := slices.Collect(maps.Values(h.sessions))
		h.mu.Unlock()
		done <- inParallel(len(sessions), func(i int) error { return sessions[i].Close(context.WithoutCancel(ctx)) })
	}()
	return await(ctx, done)
}

// await returns the outcome of work that goes on even if ctx ends first.
func await(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inParallel calls do for each index below n. The work waits on disks, so it uses more goroutines than cores.
func inParallel(n int, do func(i int) error) error {
	const workers = 16
	errs := make([]error, n)
	var wg sync.WaitGroup
	for first := range min(n, workers) {
		wg.Go(func() {
			for i := first; i < n; i += workers {
				errs[i] = do(i)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
