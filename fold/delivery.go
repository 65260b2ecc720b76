package fold

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// A delivery is [Work], and a failed one waits. Neither holds up a turn, or is held up by one.

const (
	// DeliverFor is how long after it was logged an event that its sink will not take is dropped.
	DeliverFor = 3 * 24 * 60 * event.Minute

	maxDeliveryDelay = 10 * event.Minute
)

// AppendDeliveries appends the deliveries that env's host should be making now.
// They are apart from [State.Work] because they depend on the host.
func (s *State) AppendDeliveries(work []Work, env Env) []Work {
	for _, feed := range s.Outbox {
		if s.isFor(feed, env) && !feed.waits(env.Now) {
			work = append(work, feed.work())
		}
	}
	return work
}

func (f Feed) work() Work {
	return Work{Kind: Deliver, Sink: f.Sink.Name, From: f.First, Attempt: f.Failures}
}

func (f Feed) waits(now event.Time) bool { return f.Due > now }

// isFor reports whether a feed has events for env's host to try. A host that lacks the sink
// tries too if it is of the right pool, or if no other has come in time. The events then wait, and expire, as after any failure.
func (s *State) isFor(feed Feed, env Env) bool {
	if !feed.isOwed() {
		return false
	}
	switch pool := s.poolOf(feed); {
	case slices.Contains(env.Sinks.Serves, pool):
		return true
	case isNamedPool(pool):
		return false
	}
	return env.Sinks.has(feed.Sink.Name) || isDue(dueAfter(feed.Since, DeliverFor), env.Now)
}

// poolOf returns the pool that loads the session for a feed. A session is in one pool at a time, and its own work comes first.
func (s *State) poolOf(feed Feed) string {
	if s.Unfinished() || s.workDue() != 0 {
		return s.Pool()
	}
	return feed.Sink.Pool
}

// nextFeed returns the feed that some pool should load the session for next, or nil.
func (s *State) nextFeed() (next *Feed) {
	for i := range s.Outbox {
		if feed := &s.Outbox[i]; feed.isOwed() && s.poolOf(*feed) != "" && (next == nil || feed.Due < next.Due) {
			next = feed
		}
	}
	return next
}

// deliveryDue returns when a host of [State.DuePool] has a delivery to make, or zero if none has.
func (s *State) deliveryDue() event.Time {
	if feed := s.nextFeed(); feed != nil {
		return max(1, feed.Due)
	}
	return 0
}

// DuePool returns the pool whose hosts should load the session at [State.Due].
func (s *State) DuePool() string {
	if feed := s.nextFeed(); feed != nil {
		return s.poolOf(*feed)
	}
	return s.Pool()
}

// needsHostToDeliver reports whether env's host should adopt the session for a delivery.
func (s *State) needsHostToDeliver(env Env) bool {
	feed := s.nextFeed()
	return feed != nil && !feed.waits(env.Now) && slices.Contains(env.Sinks.Serves, s.poolOf(*feed))
}

// OnlyDelivers reports whether deliveries are all that keeps the session loaded on env's host.
func (s *State) OnlyDelivers(env Env) bool { return s.staysToDeliver(env) && s.isAtRest(env) }

// staysToDeliver reports whether env's host has a delivery to make now, or one later that no pool would load the session for.
func (s *State) staysToDeliver(env Env) bool {
	return slices.ContainsFunc(s.Outbox, func(feed Feed) bool {
		needsOwnTimer := env.Sinks.has(feed.Sink.Name) && !slices.Contains(env.Sinks.Serves, s.poolOf(feed))
		return s.isFor(feed, env) && (!feed.waits(env.Now) || needsOwnTimer)
	})
}

// HoldsUpDelivery reports whether a sink is owed events that only a host of another named pool may give it.
func (s *State) HoldsUpDelivery(env Env) bool {
	return slices.ContainsFunc(s.Outbox, func(feed Feed) bool { return feed.isOwed() && isNamedPool(s.poolOf(feed)) && !s.isFor(feed, env) })
}

// NextLook returns when env's host must look at a loaded session again: at its [State.Deadline], or when a delivery falls due. Zero is never.
func (s *State) NextLook(env Env) event.Time {
	next := s.Deadline()
	for _, feed := range s.Outbox {
		if s.isFor(feed, env) && feed.waits(env.Now) {
			next = earlier(next, feed.Due)
		}
	}
	return next
}

// earlier returns the earlier of two due times, of which zero is never.
func earlier(a, b event.Time) event.Time { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// Delivered reports how far a sink has got with the events that it is owed.
type Delivered struct {
	// Through is the position up to which it has had them all, or zero if it has had none.
	Through event.Seq
	// Failure is set if it could not be given the next.
	Failure *Undelivered
}

// Undelivered is an event that a sink could not be given.
type Undelivered struct {
	Seq    event.Seq
	Logged event.Time // zero if the log could not be read
	Reason string
	After  event.Duration // the least time to wait, if the sink has stated one
	// Evicted says that an ephemeral store no longer has the events up to Seq.
	Evicted bool
}

// CanWait reports whether nothing depends on the report's being stored, but that a crash before then repeats its deliveries.
func (r Delivered) CanWait(s *State, work Work) bool {
	feed := s.Feed(work.Sink)
	return r.Failure == nil && feed != nil && r.Through >= feed.Last
}

func (r Delivered) record(t *tx, work Work) {
	if work.Kind != Deliver {
		return
	}
	if r.Through >= work.From {
		t.emit(&event.SinkAdvanced{Sink: work.Sink, Through: r.Through})
	}
	if feed := t.Feed(work.Sink); r.Failure != nil && feed != nil && feed.isOwed() {
		t.failDelivery(*feed, *r.Failure)
	}
}

func (t *tx) failDelivery(feed Feed, failed Undelivered) {
	name, reason := feed.Sink.Name, Clean(cmp.Or(failed.Reason, "the sink failed"), MaxNameBytes)
	expiry := dueAfter(cmp.Or(failed.Logged, t.env.Now), DeliverFor)
	if !failed.Evicted && !isDue(expiry, t.env.Now) {
		delay := max(failed.After, t.backoffUpTo(maxDeliveryDelay, feed.Failures))
		t.emit(&event.SinkPostponed{Sink: name, Due: min(dueAfter(t.env.Now, delay), expiry), Reason: reason})
		return
	}
	t.emit(&event.SinkAdvanced{Sink: name, Through: failed.Seq, Dropped: reason})
	if !t.env.Sinks.has(name) {
		// No deploy rolls for so long, so the service has removed that sink.
		t.changeSinks(slices.DeleteFunc(t.enrolledSinks(), func(sink event.Sink) bool { return sink.Name == name }))
	}
}
