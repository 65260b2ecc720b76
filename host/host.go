package host

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Host owns the sessions that one process has loaded. It is safe for concurrent use.
type Host struct {
	cfg     Config
	batches sync.Pool

	backlogOwner  //nolint:unused // backlog.Of reaches it through a promoted method.
	subscriptions pollingSubscriptions
	adopter       adopter

	inboxBytes  atomic.Int64   // of the commands that wait in all sessions
	closingLogs chan struct{}  // bounds how many sessions write their caches and close at once
	background  sync.WaitGroup // work that outlives its session, and that Close waits for

	mu       sync.Mutex
	sessions map[ID]*Session
	children map[ID][]*Session    // those of sessions, by parent; a list is never changed in place
	claims   map[ID]chan struct{} // sessions being opened, pruned or deleted
	claimed  sync.WaitGroup       // counts the claims
	watchers []*watcher           // never changed in place
	closed   bool
}

// New returns a host. It reads and writes nothing until a session is asked for,
// unless it is of a pool: it then starts to adopt that pool's unfinished sessions.
func New(cfg Config) (*Host, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	h := &Host{
		cfg: cfg, sessions: map[ID]*Session{}, children: map[ID][]*Session{}, claims: map[ID]chan struct{}{},
		closingLogs: make(chan struct{}, storeWorkers),
	}
	h.batches.New = func() any { return new(batch) }
	if cfg.Pool != "" {
		h.adopter.start(h)
	}
	return h, nil
}

// Durable reports whether sessions outlive this host. It never changes.
func (h *Host) Durable() bool { return h.cfg.Store.Durable() }

// Policy returns the host's approval settings, with their defaults filled. They never change.
func (h *Host) Policy() Policy {
	policy := h.cfg.Approval
	policy.Allow = slices.Clone(policy.Allow)
	return policy
}

// requireDurable refuses, on an ephemeral host, an operation that is about stored sessions.
func (h *Host) requireDurable(op string) error {
	if !h.Durable() {
		return &EphemeralError{op}
	}
	return nil
}

func (h *Host) env() fold.Env {
	env := fold.Env{
		Now: event.At(h.cfg.Clock.Now()), Policy: h.cfg.Approval, Room: math.MaxInt64,
		Continues: h.cfg.Interrupted == Continue, Pool: h.cfg.Pool,
	}
	if bounded := h.cfg.Store.Abilities().Bounded; bounded != nil {
		env.Room, env.RoomWhenIdle = bounded.Room(), bounded.RoomWhenIdle
	}
	return env
}

// Session returns a session that is loaded in this host. Otherwise the error says where
// it is: a [*NotLoadedError], an [*InUseError] or a [*NotFoundError]. Any other error is the store's.
func (h *Host) Session(ctx context.Context, id ID) (*Session, error) {
	if s := h.loaded(id); s != nil {
		s.wantedBy(handleHolder)
		return s, nil
	}
	leased, err := h.cfg.Store.Leased(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case leased && !h.holdsOrClaims(id):
		return nil, &InUseError{Session: id}
	}
	return nil, &NotLoadedError{id}
}

func (h *Host) loaded(id ID) *Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sessions[id]
}

func (h *Host) register(s *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[s.id] = s
	if s.parent != (ID{}) {
		h.children[s.parent] = append(slices.Clip(h.children[s.parent]), s)
	}
}

func (h *Host) unregister(s *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sessions, s.id)
	if siblings := h.children[s.parent]; len(siblings) > 1 {
		h.children[s.parent] = slices.DeleteFunc(slices.Clone(siblings), func(other *Session) bool { return other == s })
	} else {
		delete(h.children, s.parent)
	}
}

func (h *Host) loadedChildren(parent ID) []*Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.children[parent]
}

func (h *Host) allLoaded() []*Session {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.sessions))
}

// holdsOrClaims reports whether this host has the session loaded, or is opening, pruning or deleting it.
func (h *Host) holdsOrClaims(id ID) bool {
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
