package sim

import (
	"bytes"
	"cmp"
	"context"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// history is the schedule's own copy of a session's log. Pruning takes nothing from it.
type history struct {
	events   []event.Event        // from position 1
	payloads map[event.Seq][]byte // of each commit, by its first position
	promised event.Seq            // the events after this position were in a commit that failed, and may be lost
	floor    event.Seq            // the events before this position need not be stored
}

func (h *history) head() event.Seq { return event.Seq(len(h.events)) }

// truncate drops the events after head. It clips the slice so that a later append cannot overwrite them, since a fork may share them.
func (h *history) truncate(head event.Seq) { h.events = slices.Clip(h.events[:head]) }

// noSyncFS is the auditor's file system, which skips every sync. A reader syncs what it shows, and that would hide a sync that a writer forgot.
type noSyncFS struct{ disk.FS }

func (noSyncFS) Sync(string) error { return nil }

// auditor reads the data directory, and meets no fault.
type auditor struct {
	store *disk.Store
	host  *host.Host
}

func (w *world) newAuditor() auditor {
	store, err := disk.New(w.data, disk.Options{FS: noSyncFS{}})
	w.must("open the auditor's store", err)
	h, err := host.New(host.Config{Store: store})
	w.must("build the auditor", err)
	return auditor{store, h}
}

// audit reads a session from disk. It must hold every commit that was promised, byte for byte, and pass a verify.
func (w *world) audit(ctx context.Context, s *session) {
	log, err := w.auditor.store.Read(ctx, s.id)
	switch gone := is[*host.NotFoundError](err); {
	case gone && (s.promised == 0 || s.mayBeGone):
		s.truncate(s.promised)
		w.replay(s)
		return
	case s.deleted:
		w.violated("%s was deleted, and is back", s)
	}
	w.stats[Audits]++
	w.must("read "+s.String(), err)
	w.reconcileHistory(ctx, s, log, 1)
	_, err = w.auditor.host.Verify(ctx, s.id)
	w.must("verify "+s.String(), err)
}

// reconcileHistory compares a log with the history from a position on, and finds out which of the commits that failed are stored.
func (w *world) reconcileHistory(ctx context.Context, s *session, log eventlog.Reader, from event.Seq) {
	head := log.Head()
	if head < s.promised {
		w.violated("%s ends at position %d, though %d was promised", s, head, s.promised)
	}
	if from > head && head == s.head() {
		return
	}
	floor, err := log.Floor(ctx)
	w.must("find the floor of "+s.String(), err)
	if floor > max(1, s.floor) {
		w.violated("%s has lost its events before position %d, which no prune asked for", s, floor)
	}
	differs := false
	for commit, err := range log.Forward(ctx, max(from, floor)) {
		w.must("read the commits of "+s.String(), err)
		if commit.Last() <= s.head() && bytes.Equal(commit.Payload, s.payloads[commit.First]) {
			continue
		}
		if commit.First <= s.promised {
			w.violated("%s has another commit at position %d than was promised", s, commit.First)
		}
		differs = true
		w.extend(s, commit)
	}
	if differs || head < s.head() {
		s.truncate(head)
		w.replay(s)
	}
}

// extend puts a commit in the history, in the place of whatever was there, and returns its events.
func (w *world) extend(s *session, commit eventlog.Commit) []event.Event {
	if commit.First > s.head()+1 && s.source != nil {
		s.events = slices.Clip(s.source.events) // A fork does not copy what its source has pruned.
	}
	if commit.First <= s.head() {
		s.truncate(commit.First - 1)
	}
	commit.Payload = bytes.Clone(commit.Payload)
	s.payloads[commit.First] = commit.Payload
	for record, err := range eventlog.Decode(s.id, commitsOf(commit)) {
		w.must("decode a commit of "+s.String(), err)
		s.events = append(s.events, record.Event)
	}
	return s.events[commit.First-1:]
}

// replay builds a session's model anew from its history.
func (w *world) replay(s *session) {
	s.model = newModel(w.sent)
	for _, e := range s.events {
		w.applyToModel(s, e)
	}
}

func (w *world) applyToModel(s *session, e event.Event) {
	w.require(s, e, s.model.apply(e))
	if !slices.Contains(s.recentModes, s.model.mode) {
		s.recentModes = append(s.recentModes, s.model.mode)
	}
}

// require ends the schedule if there is a problem with an event.
func (w *world) require(s *session, e event.Event, problem problem) {
	if problem != "" {
		w.violated("%s: %s %+v: %s", s, e.Kind(), e, problem)
	}
}

// reviewCommit checks each event of a commit against the model, before the store is given it.
func (w *world) reviewCommit(p *process, s *session, events []event.Event, now event.Time) {
	r := review{world: w, session: s, host: p, now: now}
	for _, e := range events {
		w.require(s, e, r.check(e))
		r.count(e)
		r.noteExcuses(e)
		w.applyToModel(s, e)
		s.isLoaded = s.isLoaded || r.isLoad
	}
	w.require(s, events[0], cmp.Or(r.checkEarlyEnds(), r.checkVisit()))
	if r.isLoad {
		s.lastReply = noReply
	}
}

// beforeCreate takes in the first commits of a session, and returns that session. It may be a child, which no client knows of.
func (w *world) beforeCreate(p *process, id host.ID, commits []eventlog.Commit) *session {
	s := w.session(id)
	if s == nil {
		s = w.addSession(id)
	}
	if s.promised > 0 {
		w.violated("%s is made a second time", s)
	}
	s.events = nil
	s.floor = max(s.floor, commits[0].First)
	s.changed = true
	for _, commit := range commits {
		w.extend(s, commit)
	}
	w.replay(s)
	s.creationEnd = s.head()
	if s.source != nil {
		w.checkCopy(s)
		s.inheritedEffects = s.effectsAtFork
	} else if created := s.events[0].(*event.SessionCreated); created.Call != (host.ID{}) {
		w.linkChild(p, s, created)
	}
	return s
}

// checkCopy requires that a fork starts with its source's events. Only a checkpoint's state may differ.
func (w *world) checkCopy(fork *session) {
	for i, copied := range fork.events[:fork.model.forkCut] {
		original := fork.source.events[i]
		bothCheckpoints := copied.Kind() == original.Kind() && copied.Kind() == new(event.Checkpoint).Kind()
		if !bothCheckpoints && !sameEvent(copied, original) {
			w.violated("%s differs from its source at position %d", fork, i+1)
		}
	}
}

// sameEvent compares encodings where it must, since a decoded event has nil in place of an empty slice.
func sameEvent(a, b event.Event) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	var first, second event.Encoder
	first.Add(a)
	second.Add(b)
	return bytes.Equal(first.Payload(), second.Payload())
}

// afterRead takes what a reader is shown as promised, even a commit whose append failed.
func (w *world) afterRead(ctx context.Context, s *session, head event.Seq) {
	switch {
	case head <= s.promised:
	case w.medium.hasLostBytes(filepath.Join(w.folder(s), "wal")):
		s.showedUnstored = true                     // A reader cannot tell that the writer's fsync failed.
		s.promised = max(s.promised, s.creationEnd) // That much was synced before the session could be found.
	default:
		w.audit(ctx, s)
		s.promised = head
	}
}
