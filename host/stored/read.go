package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// Read returns a session as its log has it now. It takes no lease and writes nothing.
func (s *Source) Read(ctx context.Context, id event.ID) (*View, error) {
	return s.ReadFrom(ctx, id, nil)
}

// ReadFrom is Read with a reader from [Source.ReadEach], which may be nil.
func (s *Source) ReadFrom(ctx context.Context, id event.ID, log eventlog.Reader) (view *View, err error) {
	err = s.acrossPrunes(ctx, id, log, func(log eventlog.Reader) error {
		r, err := replayLog(ctx, id, log, withoutLedger)
		if err == nil {
			view = s.storedView(r.state, log)
		}
		return err
	})
	return view, err
}

func (s *Source) storedView(state *fold.State, log eventlog.Reader) *View {
	summary := storedSummary(state, log)
	return &View{Summary: summary, Cursor: summary.Head(), state: state.Copy(), source: s, log: log}
}

// storedSummary describes a session that is not loaded here. No turn runs here, but a request still waits.
func storedSummary(state *fold.State, log eventlog.Reader) projections.Summary {
	summary := projections.SummaryOf(state)
	summary.Status, summary.Turn, summary.Location = projections.NotLoaded, event.ID{}, log.Location()
	return summary
}

// acrossPrunes calls read with a session's log, which is first if that is not nil. If a prune may be why read failed, it
// calls it again with the log as it is by then. It returns such a failure only if the log's floor did not move during the read.
func (s *Source) acrossPrunes(ctx context.Context, id event.ID, first eventlog.Reader, read func(eventlog.Reader) error) error {
	for before := event.Seq(0); ; first = nil {
		log, err := s.Reader(ctx, id, first)
		if err != nil {
			return err
		}
		failure := read(log)
		if !overtakenByPrune(failure) {
			return s.reportCorruption(failure)
		}
		floor, err := log.Floor(ctx)
		if err != nil || floor == before {
			return s.reportCorruption(failure)
		}
		before = floor
	}
}

// overtakenByPrune reports whether another process may have taken the log's start away before we saw its checkpoint.
func overtakenByPrune(err error) bool {
	return is[*eventlog.TruncatedError](err) || errors.Is(err, errStartMissing)
}

// SettleCrashes changes each view whose session's host died in the middle of work, as the next load will change that session.
func (s *Source) SettleCrashes(ctx context.Context, views ...*View) error {
	// The work was cut short only if nobody holds the log, and nobody has added to it since it was read.
	views, ids := selectViews(views, func(_ int, v *View) bool {
		return v.Status == projections.NotLoaded && v.state.Busy() && len(fold.Crashed(v.state.Copy())) > 0
	})
	if len(views) == 0 {
		return nil
	}
	standings, err := s.Survey(ctx, ids)
	if err != nil {
		return err
	}
	views, ids = selectViews(views, func(i int, _ *View) bool { return standings[i].Version != 0 && standings[i].Writer == "" })
	logs, err := s.ReadEach(ctx, ids)
	if err != nil {
		return err
	}
	return InParallel(len(views), func(i int) error {
		log, err := s.Reader(ctx, ids[i], logs[i])
		if err == nil && log.Head() == views[i].Seq {
			views[i].settleCrash()
		}
		if is[*eventlog.NotFoundError](err) {
			return nil
		}
		return err
	})
}

func selectViews(views []*View, keep func(int, *View) bool) (kept []*View, ids []event.ID) {
	for i, v := range views {
		if keep(i, v) {
			kept, ids = append(kept, v), append(ids, v.Session)
		}
	}
	return kept, ids
}

func (v *View) settleCrash() {
	settled := v.state.Copy()
	v.unlogged = fold.Crashed(settled)
	v.state = settled
	logged := v.Header
	v.Summary = storedSummary(settled, v.log)
	logged.Turns, logged.LastTurn = v.Turns, v.LastTurn
	v.Header = logged
}

// IsAtRest reports whether a row's session has no work and no unknown call, so that its header says all.
func IsAtRest(row *eventlog.Listing) bool {
	return !row.Unfinished && row.Due == 0 && row.Marks&eventlog.MarkUnknown == 0
}

// RestingSummary returns the summary of a session that its catalog row shows at rest, and the row that agrees with
// that summary. It reads only the header's cache, which is far smaller than the state's, and reports whether that sufficed.
func RestingSummary(ctx context.Context, row *eventlog.Listing, log eventlog.Reader) (projections.Summary, *eventlog.Listing, bool) {
	if !IsAtRest(row) {
		return projections.Summary{}, nil, false
	}
	header, ok := cachedHeader(ctx, row.Session, log)
	if !ok || header.Updated != row.Updated {
		return projections.Summary{}, nil, false
	}
	state := &fold.State{Header: header}
	return storedSummary(state, log), new(lister).after(state), true
}

// cachedHeader returns the header from its cache and the log's tail, if both can be read.
func cachedHeader(ctx context.Context, id event.ID, log eventlog.Reader) (header fold.Header, ok bool) {
	cache, ok := versionedCache(ctx, log, eventlog.SummaryCache)
	if !ok {
		return header, false
	}
	err := codec.Unmarshal(cache.Data, &header)
	if err != nil || header.Seq != cache.At {
		return header, false
	}
	for record, err := range eventlog.Forward(ctx, id, log, header.Seq+1, log.Head()) {
		if err != nil {
			return header, false
		}
		header.Apply(record.Record)
	}
	return header, true
}
