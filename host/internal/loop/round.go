package loop

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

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
	updates []projections.ViewEvent
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (l *Loop) run() {
	reserveStack()
	for {
		tasks := l.takeInbox()
		if len(tasks) == 0 {
			return
		}
		l.runTasks(tasks)
		if len(tasks) > 1 {
			// Callers that were answered together get to send again first, so that they share the next fsync too.
			runtime.Gosched()
		}
	}
}

// runTasks finishes each task. A panic closes this session, and leaves the others alone.
func (l *Loop) runTasks(tasks []task) {
	defer func() {
		if cause := recover(); cause != nil {
			l.fail(tasks, l.logPanic(cause))
		}
	}()
	for len(tasks) > 0 && !l.closed {
		n := l.round(tasks)
		clear(tasks[:n])
		tasks = tasks[n:]
	}
	if len(tasks) > 0 {
		failTasks(tasks, &NotLoadedError{l.id})
	}
}

// logPanic must be called by the function that recovered, so that the stack is still that of the panic.
func (l *Loop) logPanic(cause any) error {
	l.group.logger.Error("a session's loop panicked", "session", l.id, "stack", string(debug.Stack()))
	return &PanicError{fmt.Sprint(cause)}
}

func failTasks(tasks []task, err error) {
	for i := range tasks {
		tasks[i].finish(err)
	}
}

// round commits as many of tasks as fit, and returns how many that was.
func (l *Loop) round(tasks []task) int {
	b := l.newBatch()
	defer b.recycle()
	if err := l.lookUpAncestors(b, tasks); err != nil {
		l.fail(tasks, err)
		return len(tasks)
	}
	tasks = b.decide(tasks)
	if l.holdBack.running() && (len(b.events) > 0 || l.drain.active) {
		l.recordDeliveries(b)
	}
	if err := l.commit(b); err != nil {
		l.fail(tasks, err)
		return len(tasks)
	}
	// Whoever is answered in this round must be able to tell that the session is on its way out.
	letsGo := l.group.durable && l.state.NeedsAnotherHost(b.env)
	l.lettingGo.Store(letsGo)
	l.publish(b, tasks)
	switch {
	case l.closed:
	case letsGo:
		l.unloadUnneeded()
	default:
		l.dispatch(b.env)
		l.watchDeadline(b.env)
		l.watchIdleness(b.env)
	}
	return len(tasks)
}

// lookUpAncestors puts into the batch of a child session what its ancestors are doing, if any of tasks may depend on that.
func (l *Loop) lookUpAncestors(b *batch, tasks []task) (err error) {
	decides := func(t task) bool { return t.decide != nil && !t.streams }
	if l.state.Header.Parent != (event.ID{}) && slices.ContainsFunc(tasks, decides) {
		b.env.Ancestors, err = l.owner.Ancestors(&l.state.Header)
	}
	return err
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

// publish makes a stored batch known: to those who posted its tasks, to followers and to the owner.
func (l *Loop) publish(b *batch, tasks []task) {
	l.previous = l.summary
	if len(b.events) > 0 {
		l.setSummary(l.writer.Summary())
	}
	for i := range tasks {
		if !tasks[i].endsBatch {
			tasks[i].finish(nil)
		}
	}
	for _, update := range b.updates {
		l.tellFollowers(update)
	}
	if len(b.events) > 0 {
		l.owner.Published(&l.previous, &l.summary, b.events)
	}
	tasks[len(tasks)-1].finish(nil)
}

func (l *Loop) tellFollowers(update projections.ViewEvent) {
	for _, f := range l.followers {
		f.Observe(update)
	}
}

func (l *Loop) newBatch() *batch {
	b := batches.Get().(*batch)
	b.env = l.owner.Env()
	b.env.Nonce, b.env.Draining = l.nonce, l.drain.active
	b.env.Lingering = l.lingering > 0
	b.env.Draft = l.draftText
	return b
}

// recycle keeps a batch's memory for another round, unless it has grown large.
func (b *batch) recycle() {
	if len(b.encoder.Payload()) > 1<<20 {
		return
	}
	b.encoder.Reset()
	clear(b.events)
	clear(b.updates)
	b.env, b.events, b.updates = fold.Env{}, b.events[:0], b.updates[:0]
	batches.Put(b)
}

// add puts events that have just been applied to the state into the batch.
func (l *Loop) add(b *batch, events []event.Event) {
	size := len(b.encoder.Payload())
	first := l.state.Header.Seq + 1 - event.Seq(len(events))
	for i, e := range events {
		record := event.Record{Seq: first + event.Seq(i), Time: b.env.Now, Event: e}
		b.encoder.Add(e)
		l.context.apply(record)
		if update, visible := projections.View(l.id, record); visible {
			b.updates = append(b.updates, update)
			l.deltas = 0
		}
		if ended, ok := e.(*event.ItemEnded); ok {
			l.dropDraft(ended.ID)
		}
	}
	b.events = append(b.events, events...)
	b.env.Room -= int64(len(b.encoder.Payload()) - size)
}

func (l *Loop) commit(b *batch) error {
	if len(b.events) == 0 {
		return nil
	}
	l.stopUnloadTimer() // A child's commit may have to lease its parent, which must not wait for this session to make room.
	if err := l.writer.AppendEncoded(b.events, b.encoder.Payload(), b.env.Now); err != nil {
		return err
	}
	// An ephemeral store is in memory already, and its budget does not count these.
	if head := l.state.Header.Seq; l.group.durable {
		l.recent.Add(b.updates, head-event.Seq(len(b.events)), head)
	}
	l.continuing = l.state.HasContinuingWork()
	l.hold(b.env.Room)
	l.restartIdleTimers()
	l.writer.SnapshotIfBusy(b.env.Now, l.runLater)
	return nil
}

// hold tells a store that evicts what it must keep, which is whatever is under way, and what memory the session takes beside it.
func (l *Loop) hold(room int64) {
	if holder := l.abilities.Holder; holder != nil {
		l.trimContext(room)
		holder.Hold(l.state.LastIdleSeq+1, l.state.Size()+l.context.size()+sessionOverhead)
	}
}
