package follow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

const (
	// The sessions that are streaming, or have just changed, are looked at in each tick. A tick grows with their number.
	minTick     = 25 * time.Millisecond
	maxTick     = 100 * time.Millisecond
	tickPerFeed = 100 * time.Microsecond
	// activeFor is how long a session counts as having just changed.
	activeFor = time.Second

	// The others are looked at in sweeps, whose cost is kept to a small share of a core by spacing them.
	minSweepInterval     = 250 * time.Millisecond
	maxSweepInterval     = 2 * time.Second
	sweepIntervalPerFeed = 200 * time.Microsecond
)

// ErrNeedsHost ends an attachment to a [Watcher] when nobody holds the session, and the follower wants it loaded.
var ErrNeedsHost = errors.New("the session has work and no host")

// Wants is what a follower asks of a [Watcher] beside the logged events.
type Wants struct {
	// Text asks for what another host streams, before it is logged.
	Text bool
	// Host reports whether the follower would have this host load the session. It must be quick.
	Host func(*fold.State) bool
}

// Watcher follows the sessions that are not loaded in its host. It follows each once, however many have
// attached, and asks the store about all of them together. It is a goroutine only while any has.
type Watcher struct {
	source  *stored.Source
	clock   clock.Clock
	askText TextAsker

	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	wake    chan struct{}

	mu      sync.Mutex
	feeds   map[event.ID]*feed
	all     []*feed // in the order in which they began; ended ones stay until the next sweep
	active  []*feed
	polling bool
	asking  map[string]bool // the writers whose answer about text is awaited
	ticks   int
	elapsed time.Duration // the sum of the pauses between rounds
}

// NewWatcher returns a watcher of a store's sessions. askText is nil if the store has no relay.
func NewWatcher(source *stored.Source, clock clock.Clock, askText TextAsker) *Watcher {
	w := &Watcher{
		source: source, clock: clock, askText: askText,
		wake: make(chan struct{}, 1), feeds: map[event.ID]*feed{}, asking: map[string]bool{},
	}
	w.ctx, w.cancel = context.WithCancelCause(context.Background())
	return w
}

// Attach is [Source.Attach]. The view is read afresh, so it has every command that was acknowledged before the call.
func (w *Watcher) Attach(ctx context.Context, id event.ID, f loop.Follower, wants Wants) (*stored.View, func(), error) {
	for {
		tail, err := w.freshTail(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		if view, detach := w.join(tail, f, wants); view != nil {
			return view, detach, nil
		}
	}
}

// freshTail folds a session to its present head, from where its feed has come to if it has one.
func (w *Watcher) freshTail(ctx context.Context, id event.ID) (stored.Tail, error) {
	w.mu.Lock()
	feed := w.feeds[id]
	w.mu.Unlock()
	if feed == nil {
		return w.source.Tail(ctx, id)
	}
	return w.refresh(ctx, feed)
}

// join adds a follower to a session's feed. It returns no view if that feed has not come as far as tail.
func (w *Watcher) join(tail stored.Tail, f loop.Follower, wants Wants) (view *stored.View, detach func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		f.Closed(context.Cause(w.ctx))
		return tail.Logged(), func() {}
	}
	id := tail.Logged().Session
	feed := w.feeds[id]
	switch {
	case feed == nil:
		feed = newFeed(tail)
		w.feeds[id], w.all = feed, append(w.all, feed)
	case feed.seq() < tail.Logged().Seq:
		return nil, nil
	}
	feed.followers = append(feed.followers, follower{f, wants})
	w.activate(feed)
	return feed.view(), func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.dismiss(feed, nil, func(other follower) bool { return other.Follower == f })
	}
}

// dismiss removes the followers that leave, and tells them cause if there is one. A feed ends with its last follower.
func (w *Watcher) dismiss(feed *feed, cause error, leaves func(follower) bool) {
	feed.followers = slices.DeleteFunc(feed.followers, func(f follower) bool {
		leaving := leaves(f)
		if leaving && cause != nil {
			f.Closed(cause)
		}
		return leaving
	})
	if len(feed.followers) == 0 && w.feeds[feed.id] == feed {
		delete(w.feeds, feed.id)
		if len(w.feeds) == 0 {
			clock.Signal(w.wake)
		}
	}
}

func everybody(follower) bool { return true }

// Loaded has a session's followers attach again, now that this host has loaded it.
func (w *Watcher) Loaded(id event.ID) {
	w.withFeed(id, func(feed *feed) { w.dismiss(feed, errAttachAgain, everybody) })
}

// Changed has a session looked at soon, since this host knows that its log has changed.
func (w *Watcher) Changed(id event.ID) { w.withFeed(id, w.activate) }

func (w *Watcher) withFeed(id event.ID, do func(*feed)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if feed := w.feeds[id]; feed != nil {
		do(feed)
	}
}

// Close ends each attachment with cause, now and from now on.
func (w *Watcher) Close(cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancel(cause)
	for _, feed := range w.all {
		w.dismiss(feed, cause, everybody)
	}
}

// Wait waits until a watcher that has been closed has stopped using the store.
func (w *Watcher) Wait() { w.running.Wait() }

// activate has a feed looked at every tick for a while.
func (w *Watcher) activate(feed *feed) {
	feed.flowing = false
	feed.activeUntil = w.elapsed + activeFor
	if feed.isActive {
		return
	}
	feed.isActive = true
	w.active = append(w.active, feed)
	switch {
	case !w.polling:
		w.polling = true
		w.running.Go(w.poll)
	case len(w.active) == 1:
		clock.Signal(w.wake)
	}
}

func (w *Watcher) poll() {
	var sinceSweep time.Duration
	for {
		feeds, swept := w.nextRound(sinceSweep)
		if swept {
			sinceSweep = 0
		}
		if feeds == nil {
			return
		}
		if len(feeds) > 0 {
			w.survey(feeds)
		}
		w.askForText()
		paused := w.pause(sinceSweep)
		sinceSweep += paused
		w.mu.Lock()
		w.elapsed += paused
		w.mu.Unlock()
	}
}

// nextRound returns the feeds to look at, and whether that is all of them. If it returns nil, none is left, and polling must end.
func (w *Watcher) nextRound(sinceSweep time.Duration) (feeds []*feed, swept bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ticks++
	w.active = slices.DeleteFunc(w.active, func(f *feed) bool {
		f.isActive = !f.hasEnded() && (w.elapsed <= f.activeUntil || w.askText != nil && f.wantsText())
		return !f.isActive
	})
	switch {
	case len(w.feeds) == 0:
		w.polling, w.all = false, nil
		return nil, true
	case sinceSweep < w.sweepInterval() && len(w.active) > 0:
		return slices.DeleteFunc(slices.Clone(w.active), func(f *feed) bool { return f.flowing && f.wantsText() }), false
	}
	w.all = slices.DeleteFunc(w.all, (*feed).hasEnded)
	return slices.Clone(w.all), true
}

func (w *Watcher) sweepInterval() time.Duration {
	return min(max(minSweepInterval, time.Duration(len(w.feeds))*sweepIntervalPerFeed), maxSweepInterval)
}

// pause waits for the next round, and returns how long that was meant to take.
func (w *Watcher) pause(sinceSweep time.Duration) time.Duration {
	w.mu.Lock()
	d := min(max(minTick, time.Duration(len(w.active))*tickPerFeed), maxTick)
	if len(w.active) == 0 {
		d = max(minTick, w.sweepInterval()-sinceSweep)
	}
	w.mu.Unlock()
	elapsed := make(chan struct{})
	stop := w.clock.AfterFunc(d, func() { close(elapsed) })
	defer stop()
	select {
	case <-elapsed:
		return d
	case <-w.wake:
		return minTick
	}
}

// survey asks the store about feeds, and reads what is new. While the store is out of reach, the followers only wait.
func (w *Watcher) survey(feeds []*feed) {
	ids := make([]event.ID, len(feeds))
	for i, feed := range feeds {
		ids[i] = feed.id
	}
	standings, err := w.source.Survey(w.ctx, ids)
	if err != nil {
		w.fail(err, feeds...)
		return
	}
	var changed []int
	for i, feed := range feeds {
		if standings[i].Version == 0 || standings[i].Version != feed.version {
			changed = append(changed, i)
		}
	}
	_ = stored.InParallel(len(changed), func(n int) error {
		feed := feeds[changed[n]]
		if _, err := w.refresh(w.ctx, feed); err != nil {
			w.fail(err, feed)
		} else {
			feed.version = standings[changed[n]].Version
		}
		return nil
	})

	w.mu.Lock()
	defer w.mu.Unlock()
	for i, feed := range feeds {
		feed.writer = standings[i].Writer
		if state := stored.StateOf(feed.tail.Logged()); feed.writer == "" && state.Due() != 0 {
			w.dismiss(feed, ErrNeedsHost, func(f follower) bool { return f.Host(state) })
		}
	}
}

func (w *Watcher) fail(err error, feeds ...*feed) {
	if _, passing := errors.AsType[*eventlog.StorageError](err); passing {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, feed := range feeds {
		w.dismiss(feed, err, everybody)
	}
}

// refresh brings a feed to its log's present head, which it returns.
func (w *Watcher) refresh(ctx context.Context, feed *feed) (stored.Tail, error) {
	w.mu.Lock()
	tail := feed.tail
	w.mu.Unlock()
	tail, records, err := tail.Next(ctx)
	if len(records) > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		feed.advance(tail, records)
		if !feed.hasEnded() {
			w.activate(feed)
		}
	}
	return tail, err
}
