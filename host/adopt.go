package host

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
)

const (
	// adoptInterval is how often a host of a pool looks for sessions that have work and no host.
	adoptInterval = 500 * time.Millisecond
	// maxAdoptDelay is the longest that a session which cannot be loaded is left before the next try.
	maxAdoptDelay = time.Minute
)

// adopter loads the sessions of a host's pool that have work and no host. The zero value does nothing.
type adopter struct {
	host   *Host
	cancel context.CancelFunc
	slots  chan struct{} // one is taken for each load under way

	mu       sync.Mutex
	attempts map[ID]*adoption // those that are under way or have failed
}

// adoption is the attempts to load one session.
type adoption struct {
	loading bool
	delay   int // the rounds between two tries, which doubles at each failure
	wait    int // the rounds that are left of that
}

func (a *adopter) start(h *Host) {
	ctx, cancel := context.WithCancel(context.Background())
	a.host, a.cancel = h, cancel
	a.slots, a.attempts = make(chan struct{}, storeWorkers), map[ID]*adoption{}
	h.background.Go(func() { a.run(ctx) })
}

func (a *adopter) stop() {
	if a.cancel != nil {
		a.cancel()
	}
}

func (a *adopter) run(ctx context.Context) {
	failing := false
	for {
		err := a.round(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			a.host.cfg.Logger.Warn("cannot look for the pool's unfinished sessions, and will keep trying", "error", err)
		}
		failing = err != nil
		if err := a.host.sleep(ctx, adoptInterval); err != nil {
			return
		}
	}
}

// round starts loading each session that waits for a host of the pool.
func (a *adopter) round(ctx context.Context) error {
	h := a.host
	// The rows are gathered first, so that no query stays open while loads wait for a slot.
	var found []eventlog.Listing
	query := eventlog.Query{Pool: eventlog.PoolDigest(h.cfg.Pool), Runnable: true, Unleased: true}
	for listing, err := range h.findRows(ctx, query) {
		if err != nil {
			return err
		}
		found = append(found, listing)
	}
	a.forgetAllBut(found)
	// The oldest has waited longest.
	for _, listing := range slices.Backward(found) {
		began := a.begin(listing.Session)
		if !began {
			continue
		}
		select {
		case a.slots <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		h.background.Go(func() {
			a.end(listing.Session, a.adopt(ctx, listing))
			<-a.slots
		})
	}
	return nil
}

func (a *adopter) adopt(ctx context.Context, listing eventlog.Listing) error {
	h := a.host
	if h.holdsOrClaims(listing.Session) {
		return nil
	}
	if listing.Parent != (ID{}) {
		// A child that its parent still waits for is loaded by the parent's host, so that the two stay together.
		_, call, err := h.lastCommitted(ctx, listing.Parent)
		if err == nil && call != (ID{}) && ChildSession(call) == listing.Session {
			return nil
		}
	}
	_, err := h.loadForEngine(ctx, listing.Session, nil)
	switch {
	case err == nil:
		h.recoveryObserver().Adopted()
	case is[*InUseError](err), is[*NotFoundError](err), errors.Is(err, ErrClosed), ctx.Err() != nil:
		return nil
	}
	return err
}

// begin reports whether a session should be tried in this round, and if so marks it as being loaded.
func (a *adopter) begin(session ID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	attempt := a.attempts[session]
	switch {
	case attempt == nil:
		a.attempts[session] = &adoption{loading: true}
		return true
	case attempt.loading:
		return false
	case attempt.wait > 0:
		attempt.wait--
		return false
	}
	attempt.loading = true
	return true
}

func (a *adopter) end(session ID, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		delete(a.attempts, session)
		return
	}
	attempt := a.attempts[session]
	if attempt.delay == 0 {
		a.host.cfg.Logger.Warn("cannot adopt a session of the pool, and will try again", "session", session, "error", err)
	}
	attempt.loading, attempt.wait = false, attempt.delay
	attempt.delay = min(max(1, 2*attempt.delay), int(maxAdoptDelay/adoptInterval))
}

// forgetAllBut drops the failures of sessions that no longer wait for a host.
func (a *adopter) forgetAllBut(waiting []eventlog.Listing) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.attempts) == 0 {
		return
	}
	keep := map[ID]bool{}
	for _, listing := range waiting {
		keep[listing.Session] = true
	}
	maps.DeleteFunc(a.attempts, func(session ID, attempt *adoption) bool { return !attempt.loading && !keep[session] })
}
