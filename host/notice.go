package host

import (
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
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

// noticeWatchers is those who have called [Host.Watch].
type noticeWatchers struct {
	mu   sync.Mutex
	list []*watcher // never changed in place
}

// Watch calls notify with each notice until stop is called. It is called from
// each session's own loop, so it must be safe for concurrent use and must not block.
func (h *Host) Watch(notify func(Notice)) (stop func()) {
	w := &watcher{notify}
	h.watchers.mu.Lock()
	defer h.watchers.mu.Unlock()
	h.watchers.list = append(slices.Clip(h.watchers.list), w)
	return func() {
		h.watchers.mu.Lock()
		defer h.watchers.mu.Unlock()
		h.watchers.list = slices.DeleteFunc(slices.Clone(h.watchers.list), func(other *watcher) bool { return other == w })
	}
}

func (h *Host) announce(kind NoticeKind, session Summary) {
	h.watchers.mu.Lock()
	watchers := h.watchers.list
	h.watchers.mu.Unlock()
	notice := Notice{kind, session, h.now()}
	for _, w := range watchers {
		w.notify(notice)
	}
}

// activityChanged takes no notice of one turn, or one approval, following another.
func activityChanged(before, after projections.Activity) bool {
	before.Turn, before.Approval = after.Turn, after.Approval
	return before != after
}
