package host

import (
	"context"
	"runtime"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// One loop owns each session's state. It takes all the tasks that are waiting,
// decides each in order, and stores their events as one commit. Nothing leaves before that
// commit is stored: first the answers, then the view events, then the runner's next work.
//
// The loop is a goroutine only while the inbox has tasks, so an idle session costs none.

const (
	maxCommitBytes = 16 << 20 // unless one task alone is larger

	// sessionOverhead is the memory of a loaded session beside its state and its events.
	sessionOverhead = 4 << 10
)

// batch is the commit that a round of the loop is building.
type batch struct {
	env     fold.Env
	encoder event.Encoder
	events  []event.Event
	updates []ViewEvent
}

func (s *Session) loop() {
	reserveStack()
	for {
		tasks := s.takeInbox()
		if len(tasks) == 0 {
			return
		}
		hadSeveral := len(tasks) > 1
		for len(tasks) > 0 && !s.closed {
			n := s.round(tasks)
			clear(tasks[:n])
			tasks = tasks[n:]
		}
		failTasks(tasks, &NotLoadedError{s.id})
		if hadSeveral {
			// Callers that were answered together get to send again first, so that they share the next fsync too.
			runtime.Gosched()
		}
	}
}

func failTasks(tasks []task, err error) {
	for _, t := range tasks {
		if t.done != nil {
			t.done(err)
		}
	}
}

// round commits as many of tasks as fit, and returns how many that was.
func (s *Session) round(tasks []task) int {
	b := s.newBatch()
	defer s.host.recycle(b)
	if err := s.lookUpAncestors(b, tasks); err != nil {
		s.fail(tasks, err)
		return len(tasks)
	}
	tasks = b.decide(tasks)
	if err := s.commit(b); err != nil {
		s.fail(tasks, err)
		return len(tasks)
	}
	s.publish(b, tasks)
	if !s.closed {
		s.dispatch()
		s.idle.watch(s, b.env)
	}
	return len(tasks)
}

// decide decides tasks in order until the batch is full or one ends it, and returns those that it took.
func (b *batch) decide(tasks []task) []task {
	for i, t := range tasks {
		if i > 0 && len(b.encoder.Payload())+t.size > maxCommitBytes {
			return tasks[:i]
		}
		if t.decide != nil {
			t.decide(b)
		}
		if t.endsBatch {
			return tasks[:i+1]
		}
	}
	return tasks
}

// publish makes a stored batch known: to those who posted its tasks, to followers, to watchers and to child sessions.
func (s *Session) publish(b *batch, tasks []task) {
	before := s.summary.Activity
	s.setSummary(s.summarize())
	for _, t := range tasks {
		if t.done != nil && !t.endsBatch {
			t.done(nil)
		}
	}
	for _, update := range b.updates {
		for _, follower := range s.followers {
			follower.Observe(update)
		}
	}
	if activityChanged(before, s.summary.Activity) {
		s.host.announce(ActivityChanged, s.summary)
	}
	s.host.tellChildren(s.id, b.events)
	if last := tasks[len(tasks)-1]; last.endsBatch {
		last.done(nil)
	}
}

// activityChanged takes no notice of one turn, or one approval, following another.
func activityChanged(before, after projections.Activity) bool {
	before.Turn, before.Approval = after.Turn, after.Approval
	return before != after
}

func (s *Session) newBatch() *batch {
	b := s.host.batches.Get().(*batch)
	b.env = s.host.env().Holding(s.state)
	b.env.Nonce, b.env.Draining = s.nonce, s.drain.active
	b.env.Draft = s.draftText
	return b
}

// recycle keeps a batch's memory for another round, unless it has grown large.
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
	first := s.state.Header.Seq + 1 - event.Seq(len(events))
	for i, e := range events {
		record := event.Record{Seq: first + event.Seq(i), Time: b.env.Now, Event: e}
		b.encoder.Add(e)
		s.context.apply(record)
		if update, visible := projections.View(s.id, record); visible {
			b.updates = append(b.updates, update)
			s.deltas = 0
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
	s.listing = listingAfter(s.listing, s.state)
	commit := eventlog.Commit{
		First: s.state.Header.Seq + 1 - event.Seq(count), Count: count, Time: b.env.Now,
		Payload: b.encoder.Payload(), Listing: s.listing,
	}
	if err := s.host.append(s.log, commit, b.events); err != nil {
		return err
	}
	s.rememberRecent(b)
	s.hold(b.env.Room)
	s.idle.restart(s)
	s.snapshots.grown += len(commit.Payload)
	if s.snapshots.dueWhenBusy(b.env.Now) {
		s.snapshots.takenAt = b.env.Now
		s.snapshot()
	}
	return nil
}

// append stores a commit. It takes no context: once decided, a commit is not abandoned half way.
func (h *Host) append(log eventlog.Log, commit eventlog.Commit, events []event.Event) error {
	if err := log.Append(context.Background(), commit); err != nil {
		h.cfg.Observer.AppendFailed()
		return err
	}
	h.observeStored(commit, events)
	return nil
}

// hold tells a store that evicts what it must keep, which is whatever is under way, and what memory the session takes beside it.
func (s *Session) hold(room int64) {
	holder := s.log.Abilities().Holder
	if holder == nil {
		return
	}
	s.trimContext(room)
	holder.Hold(s.state.LastIdleSeq+1, s.state.Size()+s.context.size()+sessionOverhead)
}

// fail closes the session, whose state may now be ahead of its log, and gives its tasks the cause.
func (s *Session) fail(tasks []task, cause error) {
	if is[*LeaseLostError](cause) {
		s.host.recoveryObserver().LeaseLost()
	}
	s.host.cfg.Logger.Error("a session was closed by a failure of the store", "session", s.id, "error", cause)
	err := &AppendError{s.id, cause}
	// The lease goes first, so that whoever hears of the failure can resume at once.
	_ = s.release(false)
	failTasks(tasks, err)
	s.announceClose(ClosedByFailure, err)
	s.drain.finish(err)
}

func (s *Session) summarize() Summary {
	return Summary{Header: s.state.Header, Activity: projections.ActivityOf(s.state), Location: s.log.Location()}
}

// setSummary publishes what may be read without the loop.
func (s *Session) setSummary(summary Summary) {
	wasPending, isPending := holdsApproval(s.summary), holdsApproval(summary)
	s.mu.Lock()
	s.summary, s.childCall = summary, s.state.ChildCall()
	s.mu.Unlock()
	switch {
	case isPending && !wasPending:
		s.host.cfg.Observer.PendingApprovals(1)
	case wasPending && !isPending:
		s.host.cfg.Observer.PendingApprovals(-1)
	}
}

// holdsApproval reports whether a session is loaded, and waits for an approval.
func holdsApproval(s Summary) bool { return s.ApprovalPending && s.Status != projections.NotLoaded }
