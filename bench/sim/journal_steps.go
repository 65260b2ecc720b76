package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing/synctest"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// payloadPrefix starts every payload, so that a search of a journal for it finds any that is readable.
const payloadPrefix = "words of commit "

// noteOutcome adds a step's outcome to the trace. Any error but an injected fault is a violation.
func (w *journalWorld) noteOutcome(l *modelLog, what string, err error) {
	if err != nil && !errors.Is(err, errInjected) {
		w.violated("%s: %s: %v", l, what, err)
	}
	w.note("%s: %s: %s", l, what, outcome(err))
}

// nextCommit makes up a commit that no other equals. A few are too large for the journal.
func (w *journalWorld) nextCommit(l *modelLog) eventlog.Commit {
	w.serial++
	payload := fmt.Appendf(nil, "%s%d.", payloadPrefix, w.serial)
	payload = append(payload, bytes.Repeat([]byte{'x'}, w.rng.IntN(choose(w.rng, 50, 300, 300, 1500, 1500, 6000)))...)
	l.sent = append(l.sent, payload)
	return eventlog.Commit{First: event.Seq(len(l.sent)), Count: 1, Payload: payload}
}

// anyStore favours one, so that most logs share a journal.
func (w *journalWorld) anyStore() *storeProcess { return w.stores[choose(w.rng, 0, 0, 0, 1)] }

// open leases a log in either store, and creates it if it does not exist.
func (w *journalWorld) open(ctx context.Context, l *modelLog) {
	if l.holder != nil {
		return
	}
	p := w.anyStore()
	if w.hasUnsettledJournal() && p.slot != l.lastSlot && l.promised > 0 {
		w.reach(OpensElsewhere)
	}
	log, err := p.store.Open(ctx, l.id)
	if is[*eventlog.NotFoundError](err) && (l.promised == 0 || l.inDoubt) {
		w.create(ctx, p, l)
		return
	}
	w.must("open "+l.String(), err)
	l.holder, l.log, l.lastSlot = p, log, p.slot
	w.note("%s: opened in store %d at %d", l, p.slot, log.Head())
	w.compare(ctx, l, log)
	l.sent = l.sent[:log.Head()]
}

func (w *journalWorld) create(ctx context.Context, p *storeProcess, l *modelLog) {
	if l.sent != nil && len(w.journals()) > 0 {
		w.reach(ReusedIDs)
	}
	// If the earlier session with this id was not durably deleted, a cut could bring that one back.
	if l.inDoubt {
		w.must("sync sessions/", ignoreMissing((&faultyFS{medium: w.medium}).Sync(filepath.Dir(w.folder(l)))))
	}
	*l = modelLog{id: l.id, inDoubt: true}
	first := w.nextCommit(l)
	log, err := p.store.Create(ctx, l.id, func(yield func(eventlog.Commit, error) bool) { yield(first, nil) })
	w.noteOutcome(l, fmt.Sprint("create in store ", p.slot), err)
	if err == nil {
		l.holder, l.log, l.lastSlot = p, log, p.slot
		l.promised = 1
		l.inDoubt = false
	}
}

func ignoreMissing(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// appendTogether has some of the open logs append at once.
func (w *journalWorld) appendTogether(ctx context.Context, first *modelLog) {
	w.open(ctx, first)
	for range w.rng.IntN(3) {
		w.open(ctx, choose(w.rng, w.logs...))
	}
	w.appendTo(ctx, slices.DeleteFunc(slices.Clone(w.logs), func(l *modelLog) bool {
		return l.holder == nil || l != first && w.rng.IntN(3) == 0
	}))
}

// appendMany has one log append enough to wrap around the journal, while the others are idle.
func (w *journalWorld) appendMany(ctx context.Context, l *modelLog) {
	w.open(ctx, l)
	for n := w.rng.IntN(24); n > 0 && l.holder != nil; n-- {
		w.appendTo(ctx, []*modelLog{l})
	}
}

// fillJournalPastIdleLogs has all logs append and fall idle together. One then fills the journal faster than the others can be moved out of it.
func (w *journalWorld) fillJournalPastIdleLogs(ctx context.Context, busy *modelLog) {
	for _, l := range w.logs {
		w.open(ctx, l)
	}
	for range 3 {
		w.appendTo(ctx, w.heldLogs())
	}
	w.appendMany(ctx, busy)
}

func (w *journalWorld) heldLogs() []*modelLog {
	return slices.DeleteFunc(slices.Clone(w.logs), func(l *modelLog) bool { return l.holder == nil })
}

func (w *journalWorld) appendTo(ctx context.Context, logs []*modelLog) {
	errs := make([]error, len(logs))
	for _, l := range logs {
		l.appending = true
	}
	w.callScheduler.setHolding(true)
	for i, l := range logs {
		commit := w.nextCommit(l)
		go func() { errs[i] = l.log.Append(ctx, commit) }()
		synctest.Wait()
	}
	for w.callScheduler.hasWaiting() {
		w.callScheduler.releaseOne(w.rng)
		synctest.Wait()
	}
	w.callScheduler.setHolding(false)
	for i, l := range logs {
		l.appending = false
		w.noteOutcome(l, fmt.Sprint("append ", len(l.sent)), errs[i])
		if errs[i] == nil {
			l.promised, l.inDoubt = len(l.sent), false
			w.reach(Acks)
		} else if l.holder.fs.causeOfDeath() == noFault {
			w.close(ctx, l)
		}
	}
	// A log whose process has died takes no more commits.
	w.replaceDeadStores(ctx)
}

func (w *journalWorld) rest(ctx context.Context, l *modelLog) {
	if l.holder == nil {
		return
	}
	err := l.log.Abilities().Rester.Rest()
	w.noteOutcome(l, "rest", err)
	if err != nil {
		w.close(ctx, l)
	}
}

func (w *journalWorld) close(_ context.Context, l *modelLog) {
	if l.holder != nil {
		w.noteOutcome(l, "close", l.log.Close())
		l.holder, l.log = nil, nil
	}
}

// putCache caches one of the last commits that were acknowledged, as its own payload.
func (w *journalWorld) putCache(ctx context.Context, l *modelLog) {
	at := l.promised - choose(w.rng, 0, 0, 1, 5)
	if l.holder != nil && at >= max(1, l.prunable) {
		w.noteOutcome(l, fmt.Sprint("cache ", at), l.log.PutCache(ctx, eventlog.SummaryCache, eventlog.Cache{At: event.Seq(at), Data: l.sent[at-1]}))
	}
}

func (w *journalWorld) prune(ctx context.Context, l *modelLog) {
	if l.holder == nil || l.promised == 0 {
		return
	}
	floor := 1 + w.rng.IntN(l.promised)
	l.prunable = max(l.prunable, floor)
	err := l.log.Prune(ctx, event.Seq(floor))
	w.noteOutcome(l, fmt.Sprint("prune before ", floor), err)
	if err != nil {
		w.close(ctx, l)
	}
}

func (w *journalWorld) remove(ctx context.Context, l *modelLog) {
	w.close(ctx, l)
	if l.promised == 0 || l.inDoubt {
		return
	}
	l.inDoubt = true
	err := w.anyStore().store.Delete(ctx, l.id)
	w.noteOutcome(l, "delete", err)
	if err == nil {
		*l = modelLog{id: l.id, sent: [][]byte{}}
	}
	for _, path := range w.journals() {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(payloadPrefix)) {
			w.violated("the journal %s can be read", path)
		}
	}
}

// loseJournal deletes the journals under a healthy store, whose logs must notice by their next commits.
// What it had acknowledged before is first synced, since nothing else could keep that promise.
func (w *journalWorld) loseJournal(ctx context.Context, _ *modelLog) {
	held := w.heldLogs()
	healthy := w.medium.stats[FailedSyncs] == 0 && w.reached[LostJournals] == 0
	if len(w.journals()) != 1 || len(held) != len(w.logs) || !healthy {
		return
	}
	for _, l := range held {
		// Each log is mended, so that no dead host's journal is needed.
		w.appendTo(ctx, []*modelLog{l})
		if slices.ContainsFunc(held, func(l *modelLog) bool { return l.holder == nil }) || w.medium.stats[FailedSyncs] > 0 {
			return
		}
	}
	w.medium.syncAll()
	for _, path := range w.journals() {
		operator := &faultyFS{medium: w.medium}
		w.must("delete a journal", errors.Join(operator.RemoveAll(path), operator.Sync(filepath.Dir(path))))
	}
	w.reach(LostJournals)
	w.note("the journals are deleted")
}

func (w *journalWorld) armFault(_ context.Context, l *modelLog) {
	p := w.anyStore()
	if l.holder != nil {
		p = l.holder
	}
	what, callsBeforeFault := choose(w.rng, ioError, ioError, kill, powerCut, powerCut), w.rng.IntN(choose(w.rng, 3, 12, 60))
	p.fs.arm(what, callsBeforeFault, choose(w.rng, 0, 0, 0, 1, 5))
	w.note("store %d will meet %s in %d calls", p.slot, what, callsBeforeFault)
}

func (w *journalWorld) crashNow(context.Context, *modelLog) {
	w.anyStore().fs.die(choose(w.rng, kill, powerCut))
}

// read reads a log with no lease. What it is shown must last.
func (w *journalWorld) read(ctx context.Context, l *modelLog) {
	if l.promised == 0 || l.inDoubt {
		return
	}
	if w.hasUnsettledJournal() {
		w.reach(ReadsBeforeRecovery)
	}
	reader, err := w.anyStore().store.Read(ctx, l.id)
	w.noteOutcome(l, "read", err)
	if err != nil {
		return
	}
	w.compare(ctx, l, reader)
	// A reader cannot tell that a writer's fsync failed, so what it shows after one is no promise.
	if !w.medium.hasLostBytes(filepath.Join(w.folder(l), "wal")) {
		l.promised = int(reader.Head())
	}
}

// audit reads a log just after a power cut, before any writer has been near it.
func (w *journalWorld) audit(ctx context.Context, l *modelLog) {
	reader, err := w.auditor.Read(ctx, l.id)
	if is[*eventlog.NotFoundError](err) && (l.promised == 0 || l.inDoubt) {
		return
	}
	w.must("read "+l.String(), err)
	w.compare(ctx, l, reader)
	if l.promised > 0 && w.segmentsLack(l, l.sent[l.promised-1]) && l.promised >= l.prunable {
		w.reach(HolesFilled)
	}
	var salvaged int
	for commit, err := range w.auditor.Salvage(ctx, l.id, func(eventlog.Origin) {}) {
		w.must("salvage "+l.String(), err)
		salvaged = int(commit.First)
	}
	if salvaged < l.promised {
		w.violated("%s is salvaged up to commit %d, and %d were promised", l, salvaged, l.promised)
	}
	// A failed fsync can lose the record that closed a marker, after the journal was rightly removed.
	mayLackJournal := w.medium.stats[FailedSyncs] > 0 || w.reached[LostJournals] > 0
	if warnings := w.warnings.Bytes(); !mayLackJournal && bytes.Contains(warnings, []byte("journal=")) {
		w.violated("a journal was missed: %s", warnings)
	}
}

// compare requires that a log has every commit that was promised, and none that was not sent.
func (w *journalWorld) compare(ctx context.Context, l *modelLog, reader eventlog.Reader) {
	head := int(reader.Head())
	if head < l.promised || head > len(l.sent) {
		w.violated("%s has %d commits; %d were promised and %d sent", l, head, l.promised, len(l.sent))
	}
	floor, err := reader.Floor(ctx)
	w.must("find the floor of "+l.String(), err)
	if int(floor) > max(1, l.prunable) {
		w.violated("%s starts at commit %d, which no prune asked for", l, floor)
	}
	next := int(floor)
	for commit, err := range reader.Forward(ctx, floor) {
		w.must("read "+l.String(), err)
		if int(commit.First) != next || !bytes.Equal(commit.Payload, l.sent[next-1]) {
			w.violated("%s has %.30q at position %d, where %.30q was sent", l, commit.Payload, commit.First, l.sent[next-1])
		}
		next++
	}
	if next != head+1 {
		w.violated("%s reads up to commit %d of %d", l, next-1, head)
	}
	if cache, ok := reader.Cache(ctx, eventlog.SummaryCache); ok && !bytes.Equal(cache.Data, l.sent[cache.At-1]) {
		w.violated("%s has a cache of %.30q at position %d", l, cache.Data, cache.At)
	}
}
