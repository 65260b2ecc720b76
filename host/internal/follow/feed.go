package follow

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/internal/relay"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// textTimeout is how long a host's answer about streamed text is awaited before it is asked again.
const textTimeout = time.Second

// TextAsker asks the host that has the session via for streamed text, of that session and its others.
type TextAsker func(ctx context.Context, via event.ID, wanted []relay.Text) ([]relay.Text, error)

// feed stands in for the loop of a session that is not loaded here. Its watcher's mutex guards it.
type feed struct {
	id        event.ID
	tail      stored.Tail
	drafts    map[event.ID]*strings.Builder // the text that the writer has given of each open message
	followers []follower

	version     uint64 // of the log, at the last survey; belongs to the polling goroutine
	writer      string // at the last survey
	isActive    bool
	activeUntil time.Duration // of the watcher's elapsed time
	// flowing says that the writer's last answer had text. The log seldom grows before that stops, so only sweeps look at it.
	flowing bool
}

type follower struct {
	loop.Follower
	Wants
}

func newFeed(tail stored.Tail) *feed {
	return &feed{id: tail.Logged().Session, tail: tail}
}

func (f *feed) seq() event.Seq { return f.tail.Logged().Seq }
func (f *feed) hasEnded() bool { return len(f.followers) == 0 }

func (f *feed) view() *stored.View {
	drafts := map[event.ID]string{}
	for item, draft := range f.drafts {
		drafts[item] = draft.String()
	}
	return f.tail.View(stored.Live{Drafts: drafts})
}

// advance moves the feed on to tail, and hands on those of the records that lead there which are new to it.
func (f *feed) advance(tail stored.Tail, records []event.Record) {
	if tail.Logged().Seq <= f.seq() {
		return
	}
	for _, record := range records {
		if ended, ok := record.Event.(*event.ItemEnded); ok {
			delete(f.drafts, ended.ID)
		}
		if e, visible := projections.View(f.id, record); visible && record.Seq > f.seq() {
			f.publish(e)
		}
	}
	f.tail = tail
}

func (f *feed) publish(e projections.ViewEvent) {
	for _, follower := range f.followers {
		follower.Observe(e)
	}
}

func (f *feed) openMessages() []event.Item {
	if turn := stored.StateOf(f.tail.Logged()).Turn; turn != nil {
		return turn.Messages
	}
	return nil
}

// wantsText reports whether another host is streaming into the session, and a follower wants to see that.
func (f *feed) wantsText() bool {
	return f.writer != "" && len(f.openMessages()) > 0 && slices.ContainsFunc(f.followers, func(f follower) bool { return f.Text })
}

func (f *feed) draftLength(item event.ID) int {
	if draft := f.drafts[item]; draft != nil {
		return draft.Len()
	}
	return 0
}

// addText hands on text that continues an open message.
func (f *feed) addText(text relay.Text, now event.Time) {
	isOpen := slices.ContainsFunc(f.openMessages(), func(message event.Item) bool { return message.ID == text.Item })
	if !isOpen || text.Offset != f.draftLength(text.Item) {
		return
	}
	if f.drafts == nil {
		f.drafts = map[event.ID]*strings.Builder{}
	}
	if f.drafts[text.Item] == nil {
		f.drafts[text.Item] = new(strings.Builder)
	}
	f.drafts[text.Item].WriteString(text.Text)
	f.flowing = true
	f.publish(projections.ViewEvent{Time: now, Delta: &projections.Delta{Item: text.Item, Type: text.Type, Offset: text.Offset, Text: text.Text}})
}

// askForText sends one request to each host that is streaming into any of the feeds, unless it has yet to answer the last.
func (w *Watcher) askForText() {
	if w.askText == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	var writers []string
	wanted := map[string][]relay.Text{}
	for _, feed := range w.active {
		if !feed.wantsText() || w.asking[feed.writer] {
			continue
		}
		if wanted[feed.writer] == nil {
			writers = append(writers, feed.writer)
		}
		for _, message := range feed.openMessages() {
			text := relay.Text{Session: feed.id, Item: message.ID, Type: message.Type, Offset: feed.draftLength(message.ID)}
			wanted[feed.writer] = append(wanted[feed.writer], text)
		}
	}
	for _, writer := range writers {
		// The sessions take turns as the address, since any one of them may just have left that host.
		via := wanted[writer][w.ticks%len(wanted[writer])].Session
		w.asking[writer] = true
		w.running.Go(func() { w.fetchText(writer, via, wanted[writer]) })
	}
}

func (w *Watcher) fetchText(writer string, via event.ID, wanted []relay.Text) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer w.clock.AfterFunc(textTimeout, cancel)()
	texts, _ := w.askText(ctx, via, wanted) // A failure only delays the text, all of which is logged with the message's end.
	now := event.At(w.clock.Now())

	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.asking, writer)
	for _, feed := range w.active {
		feed.flowing = feed.flowing && feed.writer != writer
	}
	for _, text := range texts {
		if feed := w.feeds[text.Session]; feed != nil {
			feed.addText(text, now)
		}
	}
}
