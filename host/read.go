package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// Read returns a stored session as it is now, pins included, without loading it.
// It takes no lease, writes nothing, and works beside a host that has the session
// open. A turn that a crash cut short shows as failed, as the next load will record.
func (h *Host) Read(ctx context.Context, id ID) (*View, error) {
	if err := h.requireDurable("read"); err != nil {
		return nil, err
	}
	return h.view(ctx, id)
}

// current returns a session after the commands that this host has been given for it, or as it is stored.
func (h *Host) current(ctx context.Context, id ID) (*View, error) {
	if s := h.loaded(id); s != nil {
		if v, err := s.View(ctx); !is[*NotLoadedError](err) && !is[*AppendError](err) {
			return v, err
		}
	}
	return h.readStored(ctx, id)
}

// view is current, with the ending that a crash has left unwritten.
func (h *Host) view(ctx context.Context, id ID) (*View, error) {
	v, err := h.current(ctx, id)
	if err != nil || v.Status != projections.NotLoaded || !v.state.Working() {
		return v, err
	}
	// The turn was cut short only if nobody holds the log and nobody has added to it since we read it.
	if leased, err := h.cfg.Store.Leased(ctx, id); leased || err != nil {
		return v, err
	}
	if now, err := h.cfg.Store.Read(ctx, id); err != nil || now.Head() != v.Seq {
		return v, err
	}
	v.unlogged = fold.Crashed(v.state)
	v.Turns, v.LastTurn = v.state.Header.Turns, v.state.Header.LastTurn
	return v, nil
}

func (h *Host) readStored(ctx context.Context, id ID) (*View, error) {
	log, err := h.cfg.Store.Read(ctx, id)
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	return h.readLog(ctx, h.cfg.Store, id, log)
}

func (h *Host) readLog(ctx context.Context, store eventlog.Store, id ID, log eventlog.Reader) (*View, error) {
	var r *replay
	err := outlastPrunes(ctx, store, id, log, func(latest eventlog.Reader) (err error) {
		log = latest
		r, err = replayLog(ctx, id, log, withoutLedger)
		return err
	})
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	summary := storedSummary(r.state.Header, log)
	return &View{Summary: summary, Cursor: summary.Head(), state: r.state.Copy(), host: h, log: log}, nil
}

// outlastPrunes calls read, and again with the log as it is by then if a prune may be
// why it failed. A failure is the log's own only if the floor stood still all through it.
func outlastPrunes(ctx context.Context, store eventlog.Store, id ID, log eventlog.Reader, read func(eventlog.Reader) error) error {
	for before := event.Seq(0); ; {
		failure := read(log)
		if !outrunByPrune(failure) {
			return failure
		}
		floor, err := log.Floor(ctx)
		if err != nil || floor == before {
			return failure
		}
		before = floor
		if log, err = store.Read(ctx, id); err != nil {
			return err
		}
	}
}

// outrunByPrune reports whether another process may have taken the log's start away before we saw its checkpoint.
func outrunByPrune(err error) bool {
	return is[*eventlog.TruncatedError](err) || errors.Is(err, errStartMissing)
}

func storedSummary(header fold.Header, log eventlog.Reader) Summary {
	return Summary{Header: header, Activity: projections.Activity{Status: projections.NotLoaded}, Location: log.Location()}
}

// Listing is a stored session. If it cannot be read, Err says why and only its Session is known.
type Listing struct {
	Summary
	Err error
}

// List returns the stored sessions, the most recently updated first and ties by id.
// It takes no lease and changes nothing. Ephemeral sessions are not stored, so never listed.
func (h *Host) List(ctx context.Context) ([]Listing, error) {
	if h.cfg.Catalog == nil {
		return nil, nil
	}
	ids, err := h.cfg.Catalog.List(ctx)
	if err != nil {
		return nil, err
	}
	listings := make([]Listing, len(ids))
	_ = inParallel(len(ids), func(i int) error {
		listings[i].Summary, listings[i].Err = h.summarize(ctx, ids[i])
		listings[i].Session = ids[i]
		return nil
	})
	listings = slices.DeleteFunc(listings, func(l Listing) bool { return is[*NotFoundError](l.Err) })
	slices.SortFunc(listings, func(a, b Listing) int {
		return cmp.Or(cmp.Compare(b.Updated, a.Updated), bytes.Compare(b.Session[:], a.Session[:]))
	})
	return listings, ctx.Err()
}

// summarize folds only the header, from its cache if there is one.
func (h *Host) summarize(ctx context.Context, id ID) (Summary, error) {
	if s := h.loaded(id); s != nil && h.Durable() {
		return s.Summary(), nil
	}
	log, err := h.cfg.Catalog.Read(ctx, id)
	if err != nil {
		return Summary{}, h.reportCorruption(err)
	}
	if header, ok := cachedHeader(ctx, id, log); ok {
		return storedSummary(header, log), nil
	}
	v, err := h.readLog(ctx, h.cfg.Catalog, id, log)
	if err != nil {
		return Summary{}, err
	}
	return v.Summary, nil
}

// cachedHeader returns the header from its cache and the log's tail, if both can be read.
func cachedHeader(ctx context.Context, id ID, log eventlog.Reader) (header fold.Header, ok bool) {
	cache, ok := log.Cache(ctx, eventlog.SummaryCache)
	if !ok || codec.Unmarshal(cache.Data, &header) != nil || header.Seq != cache.At {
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
