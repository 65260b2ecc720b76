package sim

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// maxFollowers bounds the Awaits and subscriptions that are under way, each of which polls.
const maxFollowers = 3

func (w *world) mayFollow(s *session) bool {
	followers := 0
	for _, r := range w.requests {
		if r.intent == follows {
			followers++
		}
	}
	return s.isKnownToClients() && followers < maxFollowers
}

// awaitTurn waits for the last turn that was admitted. The result must be what the log has.
func (w *world) awaitTurn(ctx context.Context, s *session) {
	turn := s.lastAdmittedTurn()
	if !w.mayFollow(s) || turn == (host.ID{}) {
		return
	}
	var result host.TurnResult
	r := &request{name: "await of " + shortID(turn), process: w.anyProcess(), session: s, intent: follows}
	r.call = func(ctx context.Context) (err error) {
		result, err = r.process.host.Await(ctx, s.id, turn)
		return err
	}
	r.judge = func(err error) {
		m := s.model
		switch {
		case s.showedUnstored:
		case err == nil && (result.Turn != turn || result.Terminal != m.terminals[turn]):
			w.violated("%s: %s gives %+v, and the log has %q", s, r, result, m.terminals[turn])
		case err == nil:
			w.stats[TurnsAwaited]++
		case is[*host.TurnNotFoundError](err) && (!m.started[turn] && !m.queued(turn) || w.mayLackStart(s)):
		case is[*host.TruncatedError](err) && w.mayLackStart(s):
		default:
			w.requireExcuse(r, err)
		}
	}
	w.begin(ctx, r)
}

// lastAdmittedTurn returns the zero id if no client has been told of one.
func (s *session) lastAdmittedTurn() host.ID {
	for _, c := range slices.Backward(s.commands) {
		if c.first != nil && (c.first.outcome() == event.Started || c.first.outcome() == event.Queued) {
			return c.id
		}
	}
	return host.ID{}
}

// mayLackStart reports whether the session's first events may have been pruned or evicted.
func (w *world) mayLackStart(s *session) bool {
	return w.ephemeral || s.pruned || s.source != nil && w.mayLackStart(s.source)
}

// subscriber is a client that follows one session through many subscriptions, each from the cursor at which the last ended.
type subscriber struct {
	session      *session
	subscription *request
	cursor       host.Cursor
	streamed     map[host.ID]string // by message
}

// delivery is an event that a subscriber was given.
type delivery struct {
	subscriber *subscriber
	host.ViewEvent
}

// subscribe connects the session's subscriber to some host, unless it is connected.
func (w *world) subscribe(ctx context.Context, s *session) {
	if s.subscriber == nil {
		s.subscriber = &subscriber{session: s, streamed: map[host.ID]string{}}
	}
	sub, rec := s.subscriber, w.recorder
	if !w.mayFollow(s) || w.isUnderWay(sub.subscription) {
		return
	}
	r, after := &request{name: "subscribe", process: w.anyProcess(), session: s, intent: follows}, sub.cursor
	r.call = func(ctx context.Context) error {
		for e, err := range r.process.host.Subscribe(ctx, s.id, after) {
			if err != nil {
				return err
			}
			rec.record(func() { rec.deliveries = append(rec.deliveries, delivery{sub, e}) })
		}
		return nil
	}
	r.judge = func(err error) {
		if truncated := is[*host.TruncatedError](err) && w.mayLackStart(s); !truncated && !s.showedUnstored {
			w.requireExcuse(r, err)
		}
	}
	w.stats.addIf(SubscriptionsResumed, after != host.Cursor{})
	sub.subscription = r
	w.begin(ctx, r)
}

// checkDelivery requires that a subscriber is given each visible event and each byte of text once, and in order.
func (w *world) checkDelivery(d delivery) {
	sub, s := d.subscriber, d.subscriber.session
	if s.showedUnstored {
		return
	}
	w.checkShownEvent(d.ViewEvent)
	if next := sub.nextVisible(); d.Fact != nil && d.Cursor.Seq != next {
		w.violated("%s: its subscriber is given position %d, and lacks position %d", s, d.Cursor.Seq, next)
	}
	if delta := d.Delta; delta != nil {
		if delta.Offset != len(sub.streamed[delta.Item]) {
			w.violated("%s: its subscriber has %d bytes of a message, and is given those from %d", s, len(sub.streamed[delta.Item]), delta.Offset)
		}
		sub.streamed[delta.Item] += delta.Text
	}
	ended, _ := d.Fact.(*event.ItemEnded)
	if ended != nil && ended.Type == event.AgentMessage && ended.Status == event.Completed && sub.streamed[ended.ID] != ended.Text {
		w.violated("%s: its subscriber was streamed %q of the message %q", s, sub.streamed[ended.ID], ended.Text)
	}
	w.stats.addIf(EventsFromAfar, s.holder != sub.subscription.process)
	sub.cursor = d.Cursor
}

// nextVisible returns the position of the first stored event that the subscriber lacks, or zero.
func (sub *subscriber) nextVisible() event.Seq {
	s := sub.session
	for seq := sub.cursor.Seq + 1; seq <= s.promised; seq++ {
		if s.events[seq-1].Kind().Visible() {
			return seq
		}
	}
	return 0
}

// isBehind reports whether a request has yet to return, or to deliver an event, once no session has work.
func (r *request) isBehind() bool {
	sub := r.session.subscriber
	if sub != nil && sub.subscription == r {
		return sub.nextVisible() != 0 && !r.session.showedUnstored
	}
	return true
}
