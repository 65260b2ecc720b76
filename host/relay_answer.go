package host

import (
	"context"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/relay"
)

// answerOtherHosts has the session answer relayed requests for as long as it holds its log.
func (s *Session) answerOtherHosts() {
	if log := s.log.Abilities().Answerer; log != nil {
		log.HandleRequests(s.answerRelayed)
	}
}

// answerRelayed is the session's [eventlog.Handler].
func (s *Session) answerRelayed(ctx context.Context, data []byte) []byte {
	var request relayRequest
	var answer relayAnswer
	var ack Ack
	err := codec.UnmarshalStrict(data, &request)
	switch {
	case err != nil:
		err = relay.ErrNewerRequest
	case request.Command != nil:
		ack, err = s.submitRelayed(ctx, *request.Command)
	case request.Close:
		err = s.Close(ctx)
	default:
		answer.Text, err = s.streamedText(ctx, request.Text)
	}
	sessionIsGone := leftThisHost(err) || is[*AppendError](err) || (err != nil && ctx.Err() != nil)
	if sessionIsGone {
		return nil // The sender asks the next owner, or becomes it.
	}
	answer.Result = relay.EncodeResult(ack, err)
	return codec.Marshal(&answer)
}

func (s *Session) submitRelayed(ctx context.Context, relayed relay.Command) (Ack, error) {
	in, err := relayed.Decode()
	if err != nil {
		return Ack{}, err
	}
	sender := &fold.Sender{HasRunner: true, Continues: s.host.cfg.Interrupted == Continue, Pool: s.host.cfg.Pool, Ceiling: relayed.Ceiling}
	done := make(chan error, 1)
	var ack Ack
	var refusal error
	s.post(task{decide: func(b *batch) {
		var events []event.Event
		ack, events, refusal = fold.Decide(s.state, in.From(sender), b.env)
		s.add(b, events)
	}, done: func(err error) { done <- err }})
	if err := await(ctx, done); err != nil {
		return Ack{}, err
	}
	return ack, refusal
}

// streamedText returns, for each message that is still open, the text past the offset that is wanted.
func (s *Session) streamedText(ctx context.Context, wanted []messageText) ([]messageText, error) {
	result := make(chan []messageText, 1)
	err := s.onLoop(ctx, func() {
		var found []messageText
		for _, message := range wanted {
			draft := s.drafts[message.Item]
			if draft != nil && message.Offset >= 0 && message.Offset < draft.Len() {
				message.Text = draft.String()[message.Offset:]
				found = append(found, message)
			}
		}
		result <- found
	})
	if err != nil {
		return nil, err
	}
	return <-result, nil
}
