package host

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Notice is a change in a session's life that concerns every client of a host.
type Notice struct {
	Kind    NoticeKind
	Session Summary
	Time    event.Time
}

// NoticeKind is a type of [Notice].
type NoticeKind uint8

// The kinds of notice.
const (
	Created         NoticeKind = iota // by a start or a fork
	ActivityChanged                   // its status, or whether it waits for the user
	ClosedIdle
	ClosedByHost
	ClosedByFailure // see [AppendError]
)

type watcher struct{ notify func(Notice) }

// Watch calls notify with each notice until stop is called. It is called from
// each session's own loop, so it must be safe for concurrent use and must not block.
func (h *Host) Watch(notify func(Notice)) (stop func()) {
	w := &watcher{notify}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watchers = append(slices.Clip(h.watchers), w)
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.watchers = slices.DeleteFunc(slices.Clone(h.watchers), func(other *watcher) bool { return other == w })
	}
}

func (h *Host) announce(kind NoticeKind, session Summary) {
	h.mu.Lock()
	watchers := h.watchers
	h.mu.Unlock()
	notice := Notice{kind, session, event.At(h.cfg.Clock.Now())}
	for _, w := range watchers {
		w.notify(notice)
	}
}
