package agui

import (
	"context"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// pastTurn is what a view has of one turn, whether or not it has ended.
type pastTurn struct {
	id         host.ID
	facts      []host.ViewEvent // from its start, up to the next turn's
	messages   []message
	previous   []message // of the turn before, if they were asked for
	isReplaced bool
}

// turnsBack yields a view's turns, newest first, as far back as they are kept.
func turnsBack(ctx context.Context, view *host.View) iter.Seq2[*pastTurn, error] {
	return func(yield func(*pastTurn, error) bool) {
		turn := &pastTurn{}
		for e, err := range view.Before(ctx, host.Cursor{}) {
			if is[*host.TruncatedError](err) {
				break
			}
			if err != nil {
				yield(nil, err)
				return
			}
			turn.facts = append(turn.facts, e)
			switch fact := e.Fact.(type) {
			case *event.ItemStarted:
				turn.id = fact.Turn // in case its start was evicted
			case *event.TurnStarted:
				turn.id = fact.Turn
				if !yield(turn.finish(view), nil) {
					return
				}
				turn = &pastTurn{}
			}
		}
		if turn.id != (host.ID{}) {
			yield(turn.finish(view), nil)
		}
	}
}

// finish puts the facts that were read backward in their order, and makes the messages.
func (t *pastTurn) finish(view *host.View) *pastTurn {
	slices.Reverse(t.facts)
	t.isReplaced = view.Replaced().Contains(t.facts[0].Cursor.Seq)
	builder := historyBuilder{view: view}
	for _, e := range t.facts {
		t.messages = append(t.messages, builder.add(e)...)
	}
	t.messages = append(t.messages, builder.finish()...)
	return t
}

// endedItems yields each item of the turn that has ended, and where.
func (t *pastTurn) endedItems() iter.Seq2[event.Seq, host.Item] {
	return func(yield func(event.Seq, host.Item) bool) {
		for _, e := range t.facts {
			if item, ok := e.Fact.(*event.ItemEnded); ok && !yield(e.Cursor.Seq, host.Item(*item)) {
				return
			}
		}
	}
}

func (t *pastTurn) prompts() (prompts []host.Item) {
	for _, item := range t.endedItems() {
		if item.Type == event.UserMessage && !item.Steered {
			prompts = append(prompts, item)
		}
	}
	return prompts
}

// failedMessages returns the messages whose streams broke.
func (t *pastTurn) failedMessages() (failed []host.ID) {
	for _, item := range t.endedItems() {
		if item.Status == event.Failed && item.Type != event.ToolCall {
			failed = append(failed, item.ID)
		}
	}
	return failed
}

// promptsEnd returns the position of the turn's last prompt, or else that of its start.
func (t *pastTurn) promptsEnd() event.Seq {
	end := t.facts[0].Cursor.Seq
	for seq, item := range t.endedItems() {
		if item.Type == event.UserMessage && !item.Steered {
			end = seq
		}
	}
	return end
}

// hasMessage reports whether the turn has shown a message under an id, even one that then failed.
func (t *pastTurn) hasMessage(id string) bool {
	return slices.ContainsFunc(t.messages, func(m message) bool { return m.ID == id }) ||
		slices.ContainsFunc(t.failedMessages(), func(failed host.ID) bool { return failed.String() == id })
}
