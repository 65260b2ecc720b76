package host

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

const (
	// adoptInterval is how often a host of a pool looks for sessions that have work and no host.
	adoptInterval = 500 * time.Millisecond
	// maxAdoptDelay is the longest that a session which cannot be loaded is left before the next try.
	maxAdoptDelay = time.Minute
	// upkeepRounds is how many rounds pass between two looks for interrupted erasures and outdated catalog rows.
	upkeepRounds = 10
)

// adopter loads the sessions of a host's pools that have work and no host.
type adopter struct {
	host  *Host
	slots chan struct{} // one is taken for each load under way

	mu       sync.Mutex
	attempts map[ID]*adoption // those that are under way or have failed
}

// adoption is the attempts to load one session.
type adoption struct {
	loading bool
	delay   int // the rounds between two tries, which doubles at each failure
	wait    int // the rounds that are left of that
}

func newAdopter(h *Host) *adopter {
	return &adopter{host: h, slots: make(chan struct{}, stored.Workers), attempts: map[ID]*adoption{}}
}

func (a *adopter) run() {
	h, ctx, failing := a.host, a.host.lifetime, false
	for round := 1; ctx.Err() == nil; round++ {
		err := a.round(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			h.cfg.Logger.Warn("cannot look for the pool's unfinished sessions, and will keep trying", "error", err)
		}
		failing = err != nil
		if !failing && round%upkeepRounds == 1 {
			h.finishInterruptedErasures()
			h.warnOfErasure(h.eraseOrphans(ctx))
			h.mendCatalog(ctx)
		}
		_ = clock.Sleep(ctx, h.cfg.Clock, adoptInterval)
	}
}

// round starts loading each session that waits for a host of one of the pools.
func (a *adopter) round(ctx context.Context) error {
	h := a.host
	// The rows are gathered first, so that no query stays open while loads wait for a slot.
	var found []eventlog.Listing
	for _, pool := range h.pools {
		for listing, err := range h.findRows(ctx, eventlog.Query{Pool: eventlog.PoolDigest(pool), DueBy: h.now(), Unleased: true}) {
			if err != nil {
				return err
			}
			found = append(found, listing)
		}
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
	if h.sessions.has(listing.Session) || h.setbacks.has(listing.Session) {
		return nil
	}
	if listing.Parent != (ID{}) {
		// A child that its parent still waits for is loaded by the parent's host, and its lease is left free for that.
		// Its deliveries cannot wait for that, since the parent may be unloaded for days.
		parent, err := h.asAncestor(ctx, listing.Parent)
		delivers := listing.Marks&eventlog.MarkUndelivered != 0
		if err == nil && !delivers && slices.ContainsFunc(parent.ChildCalls, func(call ID) bool { return ChildSession(call) == listing.Session }) {
			return nil
		}
		if is[*NotFoundError](err) {
			return nil // Its family is being erased or imported.
		}
	}
	loaded, err := h.revive(ctx, listing.Session, fold.Adopting, OpenOptions{user: loop.Engine})
	if loaded {
		h.recoveryObserver().Adopted()
	}
	if is[*InUseError](err) || is[*NotFoundError](err) || h.Closing() {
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
