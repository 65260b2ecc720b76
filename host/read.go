package host

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// Read returns a stored session as it is now, pins included, without loading it. It takes no
// lease, writes nothing, and works beside a host that has the session open. What a crash cut
// short shows as the next load will record it: a turn has failed, unless it is one that continues.
func (h *Host) Read(ctx context.Context, id ID) (*View, error) {
	if err := h.requireDurable("read"); err != nil {
		return nil, err
	}
	return h.view(ctx, id)
}

// currentView returns a session after the commands that this host has been given for it, or as it is stored.
func (h *Host) currentView(ctx context.Context, id ID) (*View, error) {
	return h.ownSessions().currentView(ctx, id)
}

// view is [Host.currentView], and also shows the end of any work that a crash has cut short.
func (h *Host) view(ctx context.Context, id ID) (*View, error) {
	v, err := h.currentView(ctx, id)
	if err != nil {
		return nil, err
	}
	return v, h.ownSessions().settleCrash(ctx, v)
}

func (h *Host) readStored(ctx context.Context, id ID) (*View, error) {
	return h.ownSessions().readStored(ctx, id)
}

// sessionSource is a store that a host reads sessions from.
type sessionSource struct {
	host  *Host
	store eventlog.Store
	isOwn bool // it is the store of the host's loaded sessions, and not an ephemeral host's Catalog
}

func (h *Host) ownSessions() sessionSource { return sessionSource{h, h.cfg.Store, true} }

func (s sessionSource) loaded(id ID) *Session {
	if !s.isOwn {
		return nil
	}
	return s.host.loaded(id)
}

func (s sessionSource) currentView(ctx context.Context, id ID) (*View, error) {
	if session := s.loaded(id); session != nil {
		v, err := session.View(ctx)
		if !leftThisHost(err) && !is[*AppendError](err) {
			return v, err
		}
	}
	return s.readStored(ctx, id)
}

func (s sessionSource) readStored(ctx context.Context, id ID) (*View, error) {
	log, err := s.store.Read(ctx, id)
	if err != nil {
		return nil, s.host.reportCorruption(err)
	}
	return s.host.readLog(ctx, s.store, id, log)
}

// settleCrash changes a view as the next load will, if the session's host died in the middle of work.
func (s sessionSource) settleCrash(ctx context.Context, v *View) error {
	if v.Status != projections.NotLoaded || !v.state.Busy() {
		return nil
	}
	settled := v.state.Copy()
	unlogged := fold.Crashed(settled)
	if len(unlogged) == 0 {
		return nil
	}
	// The work was cut short only if nobody holds the log and nobody has added to it since we read it.
	if leased, err := s.store.Leased(ctx, v.Session); leased || err != nil {
		return err
	}
	if now, err := s.store.Read(ctx, v.Session); err != nil || now.Head() != v.Seq {
		return err
	}
	v.state = settled
	v.unlogged = unlogged
	v.Turns = settled.Header.Turns
	v.LastTurn = settled.Header.LastTurn
	v.Activity = storedActivity(settled)
	return nil
}

func (h *Host) readLog(ctx context.Context, store eventlog.Store, id ID, log eventlog.Reader) (*View, error) {
	var r *replay
	err := retryAcrossPrunes(ctx, store, id, log, func(latest eventlog.Reader) (err error) {
		log = latest
		r, err = replayLog(ctx, id, log, withoutLedger)
		return err
	})
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	summary := storedSummary(r.state.Header, log)
	summary.Activity = storedActivity(r.state)
	return &View{Summary: summary, Cursor: summary.Head(), state: r.state.Copy(), host: h, log: log}, nil
}

// storedActivity is the activity of a session that is not loaded here. No turn runs here, but a request still waits.
func storedActivity(state *fold.State) projections.Activity {
	activity := projections.ActivityOf(state)
	activity.Status = projections.NotLoaded
	activity.Turn = ID{}
	return activity
}

// retryAcrossPrunes calls read, and again with the log as it is by then if a prune may be
// why it failed. It returns such a failure only if the log's floor did not move during the read.
func retryAcrossPrunes(ctx context.Context, store eventlog.Store, id ID, log eventlog.Reader, read func(eventlog.Reader) error) error {
	for before := event.Seq(0); ; {
		failure := read(log)
		if !overtakenByPrune(failure) {
			return failure
		}
		floor, err := log.Floor(ctx)
		if err != nil || floor == before {
			return failure
		}
		before = floor
		log, err = store.Read(ctx, id)
		if err != nil {
			return err
		}
	}
}

// overtakenByPrune reports whether another process may have taken the log's start away before we saw its checkpoint.
func overtakenByPrune(err error) bool {
	return is[*eventlog.TruncatedError](err) || errors.Is(err, errStartMissing)
}

func storedSummary(header fold.Header, log eventlog.Reader) Summary {
	return Summary{Header: header, Activity: projections.Activity{Status: projections.NotLoaded}, Location: log.Location()}
}

// summarize returns the summary of a catalog row's session, and the row that agrees with that summary.
// If the session has just been read, view is what was read, and otherwise it is nil.
func (s sessionSource) summarize(ctx context.Context, row *eventlog.Listing, view *View) (Summary, *eventlog.Listing, error) {
	if session := s.loaded(row.Session); session != nil {
		return session.Summary(), row, nil
	}
	if view == nil {
		log, err := s.store.Read(ctx, row.Session)
		if err != nil {
			return Summary{}, nil, s.host.reportCorruption(err)
		}
		// With no unfinished turn, the header says all, and its cache is far smaller than the state's.
		if !row.Unfinished {
			header, ok := cachedHeader(ctx, row.Session, log)
			if ok && header.Updated == row.Updated {
				return storedSummary(header, log), headerListing(nil, &header), nil
			}
		}
		view, err = s.host.readLog(ctx, s.store, row.Session, log)
		if err != nil {
			return Summary{}, nil, err
		}
	}
	err := s.settleCrash(ctx, view)
	return view.Summary, listingOf(view.state), err
}

// cachedHeader returns the header from its cache and the log's tail, if both can be read.
func cachedHeader(ctx context.Context, id ID, log eventlog.Reader) (header fold.Header, ok bool) {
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
