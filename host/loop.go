package host

import (
	"runtime"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// One loop owns each session's state. It takes all that is waiting, decides
// each in order, and stores the lot as one commit. Nothing leaves before that
// commit does: first the answers, then the view events, then the runner's next work.
//
// The loop is a goroutine only while the inbox has tasks, so an idle session costs none.

const (
	maxCommitBytes = 16 << 20 // unless one task alone is larger

	// sessionOverhead is the memory of a loaded session beside its state and its events.
	sessionOverhead = 4 << 10
)

// task is one thing for the loop to do.
type task struct {
	size      int          // about how much it adds to the commit
	decide    func(*batch) // optional
	done      func(error)  // optional; after the commit, or with the reason why there is none
	endsBatch bool         // it ends its commit, and done waits until followers have seen that
}

// batch is the commit that a round of the loop is building.
type batch struct {
	env     fold.Env
	encoder event.Encoder
	events  []event.Event
	updates []ViewEvent
}

func (s *Session) post(l task) {
	s.mu.Lock()
	s.inbox = append(s.inbox, l)
	start := !s.draining
	s.draining = true
	s.mu.Unlock()
	if start {
		go s.drain()
	}
}

func (s *Session) drain() {
	for {
		s.mu.Lock()
		tasks := s.inbox
		s.inbox, s.draining = nil, len(tasks) > 0
		s.mu.Unlock()
		if len(tasks) == 0 {
			return
		}
		shared := len(tasks) > 1
		for len(tasks) > 0 && !s.closed {
			n := s.round(tasks)
			clear(tasks[:n])
			tasks = tasks[n:]
		}
		finish(tasks, &NotLoadedError{s.id})
		if shared {
			// Callers that were answered together get to send again first, so that they share the next fsync too.
			runtime.Gosched()
		}
	}
}

func finish(tasks []task, err error) {
	for _, l := range tasks {
		if l.done != nil {
			l.done(err)
		}
	}
}

// round commits as many of tasks as fit, and returns how many that was.
func (s *Session) round(tasks []task) int {
	b := s.newBatch()
	defer s.host.recycle(b)
	n := 0
	for _, l := range tasks {
		if n > 0 && (tasks[n-1].endsBatch || len(b.encoder.Payload())+l.size > maxCommitBytes) {
			break
		}
		if n++; l.decide != nil {
			l.decide(b)
		}
	}
	tasks = tasks[:n]
	if err := s.commit(b); err != nil {
		s.fail(tasks, &AppendError{s.id, err})
		return n
	}

	before, after := s.setSummary(s.summarize())
	for _, l := range tasks {
		if l.done != nil && !l.endsBatch {
			l.done(nil)
		}
	}
	for _, update := range b.updates {
		for _, follower := range s.followers {
			follower.Observe(update)
		}
	}
	if before.Turn, after.Turn = (ID{}), (ID{}); before != after {
		s.host.announce(ActivityChanged, s.summary)
	}
	if l := tasks[n-1]; l.endsBatch {
		l.done(nil)
	}
	if !s.closed {
		s.dispatch()
		s.idle.watch(s)
	}
	return n
}

func (s *Session) newBatch() *batch {
	b := s.host.batches.Get().(*batch)
	b.env = s.host.env()
	b.env.Draft = func(item ID) string {
		if draft := s.drafts[item]; draft != nil {
			return draft.String()
		}
		return ""
	}
	return b
}

func (h *Host) recycle(b *batch) {
	if len(b.encoder.Payload()) > 1<<20 {
		return
	}
	b.encoder.Reset()
	clear(b.events)
	clear(b.updates)
	b.env, b.events, b.updates = fold.Env{}, b.events[:0], b.updates[:0]
	h.batches.Put(b)
}

// add puts events that have just been applied to the state into the batch.
func (s *Session) add(b *batch, events []event.Event) {
	size := len(b.encoder.Payload())
	record := event.Record{Seq: s.state.Header.Seq - event.Seq(len(events)), Time: b.env.Now}
	for _, e := range events {
		record.Seq, record.Event = record.Seq+1, e
		b.encoder.Add(e)
		if update, visible := projections.View(s.id, record); visible {
			b.updates, s.deltas = append(b.updates, update), 0
		}
		if ended, ok := e.(*event.ItemEnded); ok {
			delete(s.drafts, ended.ID)
		}
	}
	b.events = append(b.events, events...)
	b.env.Room -= int64(len(b.encoder.Payload()) - size)
}

func (s *Session) commit(b *batch) error {
	count := len(b.events)
	if count == 0 {
		return nil
	}
	commit := eventlog.Commit{First: s.state.Header.Seq + 1 - event.Seq(count), Count: count, Time: b.env.Now, Payload: b.encoder.Payload(), Listing: listingOf(s.state)}
	if err := s.host.append(s.log, commit, b.events); err != nil {
		return err
	}
	s.remember(b)
	s.hold()
	s.idle.restart(s)
	if s.snapshots.grown += len(commit.Payload); s.snapshots.dueWhenBusy() {
		s.snapshot()
	}
	return nil
}

// hold tells the store what it may not evict: whatever is under way, and the state.
func (s *Session) hold() {
	if holder, ok := s.log.(eventlog.Holder); ok {
		holder.Hold(s.state.LastIdleSeq+1, s.state.Size()+sessionOverhead)
	}
}

// fail closes the session, whose state is now ahead of its log.
func (s *Session) fail(tasks []task, err *AppendError) {
	s.host.cfg.Logger.Error("an append failed", "session", s.id, "error", err.Err)
	// The lease goes first, so that whoever hears of the failure can resume at once.
	_ = s.release(false)
	finish(tasks, err)
	s.farewell(ClosedByFailure, err)
}

func (s *Session) summarize() Summary {
	return Summary{Header: s.state.Header, Activity: projections.ActivityOf(s.state), Location: s.log.Location()}
}

func (s *Session) setSummary(summary Summary) (before, after projections.Activity) {
	s.mu.Lock()
	before, after, s.summary = s.summary.Activity, summary.Activity, summary
	s.mu.Unlock()
	switch {
	case after.ApprovalPending && !before.ApprovalPending:
		s.host.cfg.Observer.PendingApprovals(1)
	case before.ApprovalPending && !after.ApprovalPending:
		s.host.cfg.Observer.PendingApprovals(-1)
	}
	return before, after
}
