package sim

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host"
)

// scheduledRelay is an [eventlog.Relay] in memory. A request and its answer each wait for their turn, as store
// calls do, and the schedule may lose either, or deliver the request twice.
type scheduledRelay struct{ sender *process }

// answerer is how a session's present holder takes requests.
type answerer struct {
	handle   eventlog.Handler
	lease    context.Context
	endLease context.CancelFunc
}

func (relay scheduledRelay) Ask(ctx context.Context, id host.ID, request []byte) ([]byte, error) {
	p := relay.sender
	answers := make(chan []byte, 1)
	err := p.callStore(askCall, id, func() error { return p.world.deliver(id, request, answers) })
	if err != nil {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case answer := <-answers:
		if len(answer) == 0 {
			return nil, eventlog.ErrNotAnswered
		}
		return answer, nil
	}
}

// deliver gives a request to the host that has the session. What comes of it is sent to answers.
func (w *world) deliver(id host.ID, request []byte, answers chan<- []byte) error {
	s := w.session(id)
	if s == nil || s.answerer == nil || s.holder.dead() {
		return eventlog.ErrNotAnswered
	}
	if w.losesMessage() {
		w.note("%s: a request to %s is lost", s, s.holder)
		w.stats[LostRequests]++
		return eventlog.ErrNotAnswered
	}
	w.stats[RelayedRequests]++
	receiver, answerer := s.holder, s.answerer
	if w.losesMessage() { // The sender heard nothing of the first copy.
		go answerer.handle(answerer.lease, request)
	}
	go func() {
		answer := answerer.handle(answerer.lease, request)
		err := receiver.callStore(answerCall, id, func() error {
			if w.losesMessage() {
				w.note("%s: the answer of %s is lost", s, receiver)
				w.stats[LostAnswers]++
				return eventlog.ErrNotAnswered
			}
			return nil
		})
		if err != nil {
			answer = nil
		}
		answers <- answer
	}()
	return nil
}

func (w *world) losesMessage() bool { return !w.finishing && w.oneIn(10) }

// HandleRequests implements [eventlog.Answerer].
func (l scheduledLog) HandleRequests(handle eventlog.Handler) {
	lease, endLease := context.WithCancel(context.Background())
	rec := l.process.world.recorder
	rec.record(func() { l.session.answerer = &answerer{handle, lease, endLease} })
}

func (s *session) stopAnswering() {
	if s.answerer != nil {
		s.answerer.endLease()
		s.answerer = nil
	}
}
