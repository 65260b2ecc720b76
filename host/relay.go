package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/internal/relay"
	"github.com/refold/refold/host/stored"
)

// sender describes this host to the one that decides its command, for a session that it would open with o.
func (h *Host) sender(o OpenOptions) *fold.Sender {
	env := h.env(o.NewRunner)
	sender := &fold.Sender{HasRunner: h.canRun(o), Continues: env.Continues, Pool: env.Pool, Adopts: env.Serves}
	// News of a call or a child is a fact, whatever the session has been pinned to since.
	if isNews := o.user == loop.Engine && o.onlyVisits; !isNews {
		sender.Plugins = h.cfg.Plugins
	}
	if sender.HasRunner || h.statesCeiling {
		sender.Ceiling = env.Policy.Ceiling
	}
	return sender
}

// ask returns the answer of the host that has a session, or [eventlog.ErrNotAnswered].
func (h *Host) ask(ctx context.Context, session ID, request relay.Request) (answer relay.Answer, err error) {
	data, err := h.abilities.Relay.Ask(ctx, session, codec.Marshal(&request))
	if err != nil {
		return answer, err
	}
	if err := codec.Unmarshal(data, &answer); err != nil {
		return answer, fmt.Errorf("the answer of the host that has session %s is unreadable: %w", session, err)
	}
	return answer, nil
}

// askAs is ask for a request that is held to its sender. During a rolling upgrade the session's host may not
// know of senders. The request then goes without one, once check has held it to the session as that is stored.
func (h *Host) askAs(ctx context.Context, session ID, request relay.Request, sender *fold.Sender, check func(*fold.State) error) (relay.Answer, error) {
	request.Sender = relay.EncodeSender(sender)
	answer, err := h.ask(ctx, session, request)
	if err != nil || !answer.Result.IsTooNew() {
		return answer, err
	}
	view, err := h.source.Read(ctx, session)
	if err == nil {
		err = check(stored.StateOf(view))
	}
	if err != nil {
		return answer, err
	}
	request.Sender = nil
	if request.Command != nil {
		request.Command.Ceiling, request.Command.Caller = cmp.Or(sender.Ceiling, view.Mode.Mode), event.Trace{}
	}
	return h.ask(ctx, session, request)
}

// askText is the host's [follow.TextAsker].
func (h *Host) askText(ctx context.Context, via ID, wanted []relay.Text) ([]relay.Text, error) {
	for i := range wanted {
		if wanted[i].Session == via {
			wanted[i].Session = ID{}
		}
	}
	answer, err := h.ask(ctx, via, relay.Request{Text: wanted})
	for i := range answer.Text {
		answer.Text[i].Session = cmp.Or(answer.Text[i].Session, via)
	}
	return answer.Text, err
}

// answerRelayed is the session's [eventlog.Handler].
func (s *Session) answerRelayed(ctx context.Context, data []byte) []byte {
	var answer relay.Answer
	var ack Ack
	request, err := relay.DecodeRequest(data)
	switch {
	case err != nil:
	case request.Command != nil:
		ack, answer.Released, err = s.submitRelayed(ctx, request)
	case request.Close:
		err = s.closeRelayed(ctx, request)
	case request.Erase:
		err = s.host.fenceHere(context.WithoutCancel(ctx), s.id)
	default:
		answer.Text = s.streamedText(request.Text)
	}
	if hasClosed(err) || errors.Is(err, ErrClosed) || err != nil && ctx.Err() != nil {
		return nil // The sender asks the next host, or becomes it.
	}
	answer.Result = relay.EncodeResult(ack, err)
	return codec.Marshal(&answer)
}

// senderOf returns a request's sender. One that does not describe itself is taken for a replica of this host.
func (s *Session) senderOf(request relay.Request) *fold.Sender {
	if request.Sender != nil {
		return request.Sender.Decode()
	}
	sender := s.host.sender(OpenOptions{})
	if request.Command != nil {
		sender.Ceiling = request.Command.Ceiling
	}
	return sender
}

// submitRelayed also reports whether the session has unloaded since, so that its sender may have to carry it on.
func (s *Session) submitRelayed(ctx context.Context, request relay.Request) (ack Ack, released bool, err error) {
	in, err := request.Command.Decode()
	if err != nil {
		return Ack{}, false, err
	}
	// The lease may end just after the commit, and its answer must not be lost to that.
	ctx = context.WithoutCancel(ctx)
	ack, err = s.loop.Submit(ctx, in.From(s.senderOf(request)), s.host.cfg.Clock.Now())
	if err == nil && s.loop.LetsGo() {
		return ack, true, s.loop.AwaitUnloaded(ctx)
	}
	return ack, false, err
}

func (s *Session) closeRelayed(ctx context.Context, request relay.Request) error {
	if err := s.senderOf(request).CheckPins(&fold.State{Header: s.Summary().Header}, ID{}); err != nil {
		return err
	}
	return s.close(context.WithoutCancel(ctx))
}

// streamedText returns, for each message that is still open, the text past the offset that is wanted.
func (s *Session) streamedText(wanted []relay.Text) (found []relay.Text) {
	for _, text := range wanted {
		session := s.host.sessions.get(cmp.Or(text.Session, s.id))
		if session == nil {
			continue
		}
		if draft := session.loop.Draft(text.Item); text.Offset >= 0 && text.Offset < len(draft) {
			text.Text = draft[text.Offset:]
			found = append(found, text)
		}
	}
	return found
}
