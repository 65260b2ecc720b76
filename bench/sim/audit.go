package sim

import (
	"bytes"
	"context"
	"reflect"
	"slices"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// lookOnly is the auditor's file system. A reader syncs what it shows, which would hide a sync that a writer forgot.
type lookOnly struct{ disk.FS }

func (lookOnly) Sync(string) error { return nil }

func (w *world) newAuditor() *host.Host {
	store, err := disk.New(w.data, disk.Options{FS: lookOnly{}})
	w.must("open the auditor's store", err)
	auditor, err := host.New(host.Config{Store: store, NewRunner: w.witness.newRunner})
	w.must("build the auditor", err)
	return auditor
}

// audit reads a session from disk, and holds it to all that the outside world was told.
func (w *world) audit(ctx context.Context, s *session) {
	w.hear()
	view, err := w.auditor.Read(ctx, s.id)
	switch gone := is[*host.NotFoundError](err); {
	case gone && (!s.born || s.retired):
		return
	case s.deleted:
		w.violated("%s was deleted, and is back", s)
	}
	w.Stats[Audits]++
	w.must("read "+s.String(), err)
	_, err = w.auditor.Verify(ctx, s.id)
	w.must("verify "+s.String(), err)

	w.learn(ctx, s, view)
	if view.Seq < s.reached {
		w.violated("%s ends at position %d, though a client knows of %d", s, view.Seq, s.reached)
	}
	for _, record := range s.history {
		if shown := s.shown[record.Seq]; shown != nil && !sameEvent(shown, record.Event) {
			w.violated("%s: position %d was shown as %+v, and holds %+v", s, record.Seq, shown, record.Event)
		}
	}
	if fork := view.Fork; fork != nil && !slices.EqualFunc(s.inherited[:fork.Cut], s.history[:fork.Cut], func(a, b event.Record) bool {
		return sameEvent(withoutState(a.Event), withoutState(b.Event))
	}) {
		w.violated("%s differs from its source before position %d", s, fork.Cut)
	}
	w.checkPromises(s, w.replay(s))
}

// learn brings the model's copy of the log up to date.
func (w *world) learn(ctx context.Context, s *session, view *host.View) {
	earliest, err := view.Earliest(ctx)
	w.must("find the earliest cursor of "+s.String(), err)
	if int(earliest.Seq) > len(s.history) {
		w.violated("%s has lost its events up to position %d, which no prune asked for", s, earliest.Seq)
	}
	s.history = slices.Clip(s.history[:earliest.Seq])
	for record, err := range view.Records(ctx, earliest.Seq+1) {
		w.must("read the events of "+s.String(), err)
		s.history = append(s.history, record.Record)
	}
}

// replay runs the naive model over a session's history.
func (w *world) replay(s *session) *model {
	m := newModel(s.commands)
	for _, record := range s.history {
		if problem := m.apply(record.Event); problem != "" {
			w.violated("%s: event %d (%s): %s", s, record.Seq, record.Event.Kind(), problem)
		}
	}
	return m
}

// checkPromises finds in the log each answer that was given and each effect that was caused.
func (w *world) checkPromises(s *session, m *model) {
	for _, c := range s.commands {
		if logged := m.settled[c.id]; c.first != nil &&
			(logged == nil || logged.Outcome != c.first.outcome() || logged.Subject != c.first.ack.Subject) {
			w.violated("%s: %s was answered %s, and the log has %+v", s, c, c.first.outcome(), logged)
		}
	}
	for work := range s.effects {
		if work.Kind == fold.RunAction && !m.permitted[work.ID] || work.Kind == fold.CallModel && !m.started[work.ID] {
			w.violated("%s: the runner was called for %+v, which the log does not have", s, work)
		}
	}
	for _, pin := range s.pins {
		if got := m.pins[fact{pin.Plugin, pin.Fact}]; got != pin.Value {
			w.violated("%s showed the pin %v, and the log has %q", s, pin, got)
		}
	}
}

// withoutState returns an event as a fork copies it: a checkpoint loses its state.
func withoutState(e event.Event) event.Event {
	if checkpoint, ok := e.(*event.Checkpoint); ok {
		return &event.Checkpoint{Floor: checkpoint.Floor}
	}
	return e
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
