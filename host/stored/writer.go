package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// Writer is a leased log and its state. It keeps the log's catalog row and caches up to date. It is not safe for concurrent use.
type Writer struct {
	Log eventlog.Log
	// State is changed by a decision, whose events must then be appended. If they are not, Abandon the writer.
	State *fold.State
	// Replayed is how many events were folded when the log was leased.
	Replayed int

	source    *Source
	lister    lister
	timeline  *projections.Timeline // nil unless the source is WithSpans
	snapshots snapshots
	childWait fold.Wait // [fold.State.WaitOfChild] as of the last commit
}

// Lease takes a session's lease and folds its log. It writes nothing.
func (s *Source) Lease(ctx context.Context, id event.ID) (*Writer, error) {
	log, err := s.Store.Open(ctx, id)
	if err != nil {
		return nil, s.reportCorruption(err)
	}
	r, err := replayLog(ctx, id, log, withLedger)
	if err != nil {
		return nil, errors.Join(s.reportCorruption(err), log.Close())
	}
	return &Writer{
		Log: log, State: r.state, Replayed: r.events,
		source: s, timeline: s.timelineOf(r.state), snapshots: r.snapshots, childWait: r.state.WaitOfChild(),
	}, nil
}

func (s *Source) timelineOf(state *fold.State) *projections.Timeline {
	if !s.WithSpans {
		return nil
	}
	return projections.TimelineOf(state)
}

// Draft is a session that has yet to be stored.
type Draft struct {
	// State is the state after the commits, at the latest once they have all been yielded.
	State   *fold.State
	commits eventlog.Commits
}

// NewDraft returns the session that [fold.Create] has decided on.
func NewDraft(state *fold.State, events []event.Event, now event.Time) Draft {
	return Draft{state, func(yield func(eventlog.Commit, error) bool) { yield(firstCommit(state, events, now), nil) }}
}

// firstCommit returns the commit that makes a session, or makes a copied log a session of its own.
func firstCommit(state *fold.State, events []event.Event, now event.Time) eventlog.Commit {
	return commitOf(state, len(events), encode(events), now, new(lister).after(state))
}

// Create stores a session under id, whole or not at all, and returns it leased.
func (s *Source) Create(ctx context.Context, id event.ID, draft Draft) (*Writer, error) {
	w := &Writer{State: draft.State, source: s}
	var err error
	w.Log, err = s.Store.Create(ctx, id, w.snapshots.counting(draft.commits))
	if err != nil {
		return nil, err
	}
	w.timeline = s.timelineOf(w.State)
	return w, nil
}

func encode(events []event.Event) []byte {
	var encoder event.Encoder
	for _, e := range events {
		encoder.Add(e)
	}
	return encoder.Payload()
}

// commitOf returns the commit of the last count events that were applied to state.
func commitOf(state *fold.State, count int, payload []byte, now event.Time, listing *eventlog.Listing) eventlog.Commit {
	return eventlog.Commit{First: state.Header.Seq + 1 - event.Seq(count), Count: count, Time: now, Payload: payload, Listing: listing}
}

// Append stores, as one commit, the events that have just been applied to State. There may be none.
func (w *Writer) Append(events []event.Event, now event.Time) error {
	return w.AppendEncoded(events, encode(events), now)
}

// AppendEncoded is Append for a caller that has encoded the events. It takes no context: once decided, a commit is not abandoned half way.
func (w *Writer) AppendEncoded(events []event.Event, payload []byte, now event.Time) error {
	if len(events) == 0 {
		return nil
	}
	if wake, needed := w.State.WakesParent(w.childWait, now); needed {
		if err := w.source.WakeParent(&w.State.Header, wake); err != nil {
			return err
		}
	}
	monitor := w.source.Monitor
	if err := w.Log.Append(context.Background(), commitOf(w.State, len(events), payload, now, w.lister.after(w.State))); err != nil {
		monitor.AppendFailed(w.State.Header.Session, err)
		return err
	}
	w.snapshots.grown += len(payload)
	w.childWait = w.State.WaitOfChild()
	monitor.Committed(Commit{State: w.State, Events: events, Spans: w.spansEndedBy(events, now), Time: now, Bytes: len(payload)})
	return nil
}

func (w *Writer) spansEndedBy(events []event.Event, now event.Time) []projections.Span {
	if w.timeline == nil {
		return nil
	}
	for _, e := range events {
		w.timeline.Apply(now, e)
	}
	return w.timeline.TakeEnded()
}

// Confirm makes sure that what was read from the log will last, for a writer that answers from it and appends nothing.
func (w *Writer) Confirm() error {
	if confirmer := w.Log.Abilities().Confirmer; confirmer != nil {
		return confirmer.Confirm(context.Background())
	}
	return nil
}

// Summary describes the session as one that is loaded.
func (w *Writer) Summary() projections.Summary {
	summary := projections.SummaryOf(w.State)
	summary.Location = w.Log.Location()
	return summary
}

// StoredSummary describes the session as it will be once the writer has closed.
func (w *Writer) StoredSummary() projections.Summary { return storedSummary(w.State, w.Log) }

// View returns the session as one that is loaded.
func (w *Writer) View(live Live) *View {
	v := &View{Summary: w.Summary(), state: w.State.Copy(), source: w.source, log: w.Log, commands: new(w.State.Ledger.Commands())}
	v.setLive(live)
	return v
}

// Close leaves the caches such that the next load and the next list read little, and frees the lease.
func (w *Writer) Close() error {
	w.finishSnapshots()
	return w.Log.Close()
}

// Abandon frees the lease of a writer whose State may be ahead of its log.
func (w *Writer) Abandon() error {
	w.awaitSnapshot()
	return w.Log.Close()
}
