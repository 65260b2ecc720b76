package host

import (
	"context"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/fold"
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
		err = fold.ErrNewerRequest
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
	answer.Result = fold.RelayAnswer(ack, err)
	return codec.Marshal(&answer)
}

func (s *Session) submitRelayed(ctx context.Context, relayed fold.RelayedCommand) (Ack, error) {
	command, err := relayed.Command()
	if err != nil {
		return Ack{}, err
	}
	return s.Submit(ctx, relayed.ID, command)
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
