package loop

import (
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// stream adds text to an open message, opening it if need be. The text itself is logged when the message ends.
func (j *Job) stream(b *batch, kind event.ItemType, text string) {
	l := j.loop
	if l.state.Needs(j.Work) && l.state.Turn.Message(kind) == nil {
		j.record(b, fold.Streaming{Type: kind})
	}
	if l.state.Needs(j.Work) {
		b.updates = append(b.updates, l.addDelta(kind, text, b.env.Now))
	}
}

// streamInPlace adds text to a message that is open already, and tells the followers, all in the caller's goroutine. That needs
// no commit, and is how nearly every token goes. It does nothing if the loop is running, since the text must follow its tasks.
func (j *Job) streamInPlace(kind event.ItemType, text string) (added bool) {
	l := j.loop
	if !l.borrow() {
		return false
	}
	defer l.giveBack()
	if l.closed || !l.state.Needs(j.Work) || l.state.Turn.Message(kind) == nil {
		return false
	}
	defer func() {
		if cause := recover(); cause != nil {
			err := l.logPanic(cause)
			l.later(func() { l.fail(nil, err) })
		}
	}()
	added = true // also if a follower panics
	l.tellFollowers(l.addDelta(kind, text, event.At(l.group.clock.Now())))
	return added
}

// addDelta adds text to the running turn's open message of a kind, and returns the view event for that.
func (l *Loop) addDelta(kind event.ItemType, text string, now event.Time) projections.ViewEvent {
	item := l.state.Turn.Message(kind).ID
	delta := &projections.Delta{Item: item, Type: kind, Offset: l.addToDraft(item, text), Text: text}
	l.deltas++
	return projections.ViewEvent{Cursor: l.head(), Time: now, Delta: delta}
}

// head returns the cursor of the last view event or delta of a running turn.
func (l *Loop) head() projections.Cursor {
	cursor := projections.Cursor{Session: l.id, Seq: l.state.Header.Viewed, Delta: l.deltas}
	for _, message := range l.state.Turn.Messages {
		*cursor.Text.Of(message.Type) = uint32(len(l.draftText(message.ID)))
	}
	return cursor
}

// addToDraft returns the offset at which it has added text.
func (l *Loop) addToDraft(item event.ID, text string) (offset int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drafts == nil {
		l.drafts = map[event.ID]*strings.Builder{}
	}
	if l.drafts[item] == nil {
		l.drafts[item] = new(strings.Builder)
	}
	offset = l.drafts[item].Len()
	l.drafts[item].WriteString(text)
	return offset
}

func (l *Loop) dropDraft(item event.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.drafts, item)
}

// Draft returns the text streamed so far into a message, or "" if that is not open. It does not wait for the loop.
func (l *Loop) Draft(item event.ID) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.draftText(item)
}
