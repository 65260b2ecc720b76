package agui

import (
	"context"
	"iter"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// history yields a thread's messages, oldest first, up to the first fact for which stopsAt is true. It holds few of them at a time.
func history(ctx context.Context, view *host.View, stopsAt func(host.ViewEvent) bool) iter.Seq2[message, error] {
	return func(yield func(message, error) bool) {
		yieldAll := func(messages []message) bool {
			for _, m := range messages {
				if !yield(m, nil) {
					return false
				}
			}
			return true
		}
		earliest, err := view.Earliest(ctx)
		if err != nil {
			yield(message{}, err)
			return
		}
		builder := historyBuilder{view: view}
		for e, err := range view.After(ctx, earliest) {
			if err != nil {
				yield(message{}, err)
				return
			}
			if stopsAt(e) {
				break
			}
			if !view.Replaced().Contains(e.Cursor.Seq) && !yieldAll(builder.add(e)) {
				return
			}
		}
		yieldAll(builder.finish())
	}
}

// historyBuilder turns a view's facts into messages. It holds a reply back until all of its calls are known.
type historyBuilder struct {
	view       *host.View
	transcript projections.Transcript
	held       []message // an assistant message, and then any reasoning and results that follow it
	lastText   replyText
}

// add takes the next fact, and returns the messages that are now complete.
func (b *historyBuilder) add(e host.ViewEvent) []message {
	complete := b.addEntries(b.transcript.Apply(event.Record{Seq: e.Cursor.Seq, Time: e.Time, Event: e.Fact}))
	if ended, ok := e.Fact.(*event.TurnEnded); ok && ended.Terminal == event.Failed {
		return append(append(complete, b.release()...), failureMessage(ended))
	}
	return complete
}

// finish returns the rest of the messages. One that is open has the text that was streamed so far.
func (b *historyBuilder) finish() []message {
	return append(b.addEntries(b.transcript.Flush()), b.release()...)
}

func (b *historyBuilder) addEntries(entries []projections.Entry) (complete []message) {
	for _, entry := range entries {
		if entry.Status == event.InProgress {
			entry.Text = b.draftOf(entry.ID)
		}
		complete = append(complete, b.addItem(entry.Item)...)
	}
	return complete
}

func (b *historyBuilder) draftOf(item host.ID) string {
	for _, draft := range b.view.Drafts() {
		if draft.Item == item {
			return draft.Text
		}
	}
	return ""
}

func (b *historyBuilder) addItem(item host.Item) (complete []message) {
	switch {
	case item.Type == event.ToolCall:
		return b.addCall(item)
	case item.Retracted, item.Status == event.Failed:
		return nil // a prompt that was taken back, or a stream that broke
	case item.Type == event.UserMessage:
		return append(b.release(), promptMessage(item))
	case item.Type == event.Reasoning:
		if !b.lastText.sharesReplyWith(item) {
			return append(b.release(), streamedMessage(item, roleReasoning))
		}
		b.held = append(b.held, streamedMessage(item, roleReasoning)) // it began after its reply's text, whose calls may yet come
	case item.Type == event.AgentMessage:
		complete = b.release()
		b.held = []message{streamedMessage(item, roleAssistant)}
		if item.Status == event.Completed {
			b.lastText = replyTextOf(item)
		}
	}
	return complete
}

func (b *historyBuilder) addCall(item host.Item) (complete []message) {
	reply := messageOfCall(item, b.lastText)
	if len(b.held) == 0 || b.held[0].key != reply {
		complete = b.release()
		b.held = []message{{ID: reply.String(), key: reply, Role: roleAssistant}}
	}
	b.held[0].ToolCalls = append(b.held[0].ToolCalls, callOf(item))
	if item.Status != event.InProgress {
		b.held = append(b.held, resultMessage(item))
	}
	return complete
}

func (b *historyBuilder) release() []message {
	held := b.held
	b.held = nil
	return held
}
