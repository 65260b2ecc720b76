package host

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// registry is what a host has of each session: a load, a claim, or a runner to load it with. It does no I/O.
type registry struct {
	claimed sync.WaitGroup // counts the claims that were made before the host began to close

	mu        sync.Mutex
	loaded    map[ID]*Session
	children  map[ID][]*Session    // the loaded ones, by parent; a list is never changed in place
	claims    map[ID]chan struct{} // each is closed when its claim ends
	factories map[ID]RunnerFactory // that came with a [Host.Create]
	closed    bool
}

func newRegistry() *registry {
	return &registry{loaded: map[ID]*Session{}, children: map[ID][]*Session{}, claims: map[ID]chan struct{}{}, factories: map[ID]RunnerFactory{}}
}

// get returns a session that is loaded, or nil.
func (r *registry) get(id ID) *Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.loaded[id]
}

func (r *registry) add(s *Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loaded[s.id] = s
	if s.parent != (ID{}) {
		r.children[s.parent] = append(slices.Clip(r.children[s.parent]), s)
	}
}

func (r *registry) remove(s *Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.loaded[s.id] == s {
		delete(r.loaded, s.id)
	}
	if siblings := r.children[s.parent]; len(siblings) > 1 {
		r.children[s.parent] = slices.DeleteFunc(slices.Clone(siblings), func(other *Session) bool { return other == s })
	} else {
		delete(r.children, s.parent)
	}
}

func (r *registry) childrenOf(parent ID) []*Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.children[parent]
}

func (r *registry) all() []*Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.loaded))
}

// has reports whether a session is loaded or claimed.
func (r *registry) has(id ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.claims[id] != nil || r.loaded[id] != nil
}

// claim waits until the caller alone, in this host, may make, lease or delete a session.
func (r *registry) claim(ctx context.Context, id ID, evenIfClosed bool) (release func(), err error) {
	for {
		r.mu.Lock()
		other, closed := r.claims[id], r.closed && !evenIfClosed
		if other == nil && !closed {
			break
		}
		r.mu.Unlock()
		if closed {
			return nil, ErrClosed
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer r.mu.Unlock()
	mine := make(chan struct{})
	r.claims[id] = mine
	counted := !r.closed
	if counted {
		r.claimed.Add(1)
	}
	return func() {
		r.mu.Lock()
		delete(r.claims, id)
		r.mu.Unlock()
		close(mine)
		if counted {
			r.claimed.Done()
		}
	}, nil
}

// whileClaimed calls do with a claim on a session.
func (r *registry) whileClaimed(ctx context.Context, id ID, do func() error) error {
	release, err := r.claim(ctx, id, false)
	if err != nil {
		return err
	}
	defer release()
	return do()
}

// refuseClaims makes every later claim fail with [ErrClosed].
func (r *registry) refuseClaims() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
}

func (r *registry) factoryOf(id ID) RunnerFactory {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.factories[id]
}

// setFactory says what a session is loaded with from now on. Nil is the host's own.
func (r *registry) setFactory(id ID, factory RunnerFactory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if factory == nil {
		delete(r.factories, id)
	} else {
		r.factories[id] = factory
	}
}
