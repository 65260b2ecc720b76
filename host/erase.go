package host

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/relay"
)

// An erasure first fences its sessions, so that nothing of theirs starts, is adopted or is relayed. It then does the
// same to their children, and purges each session after its children. So whatever is left of an erasure that was
// interrupted can be found from the fenced sessions, and any host finishes it.
//
// A store that cannot fence keeps each session until its children have gone, so erasing it again finishes the job.

// holderPatience is how long an erasure waits for another host to drop a session. The fence holds without that.
const holderPatience = 2 * time.Second

// erasuresClaim keeps a host to one erasure at a time, so that each can say all that it has erased.
var erasuresClaim = event.Derive(ID{}, "erasures")

// birthsClaim is held while a child of parent is being made.
func birthsClaim(parent ID) ID { return event.Derive(parent, "births") }

// erasure is the removal of some sessions, with their descendants.
type erasure struct {
	host   *Host
	fenced map[ID]bool // whether each that has been fenced was loaded here
	purged []ID
}

// erasing finishes the erasures that were interrupted, calls do, and returns all the sessions that have gone.
func (h *Host) erasing(ctx context.Context, do func(*erasure) error) (erased []ID, err error) {
	e := &erasure{host: h, fenced: map[ID]bool{}}
	err = h.sessions.whileClaimed(ctx, erasuresClaim, func() error {
		if err := errors.Join(e.finishInterrupted(ctx), do(e)); err != nil || len(e.purged) == 0 {
			return err
		}
		return e.finishInterrupted(ctx) // Another host may have fenced a descendant, and so hidden it from do.
	})
	return e.purged, err
}

// finishInterruptedErasures is for a host that is at work on its store anyway.
func (h *Host) finishInterruptedErasures() {
	_, err := h.erasing(h.lifetime, func(*erasure) error { return nil })
	h.warnOfErasure(err)
}

func (h *Host) warnOfErasure(err error) {
	if err != nil && !isUnreachable(err) && !h.Closing() {
		h.cfg.Logger.Warn("an erasure that was interrupted cannot be finished", "error", err)
	}
}

// eraseOrphans erases each child that was made as its parent was being erased, by a host that died before it could see to that.
func (h *Host) eraseOrphans(ctx context.Context) error {
	var newborn []eventlog.Listing
	for row, err := range h.findRows(ctx, eventlog.Query{Marks: eventlog.MarkNewborn}) {
		if err != nil {
			return err
		}
		newborn = append(newborn, row)
	}
	var errs []error
	for _, child := range newborn {
		if _, err := h.cfg.Store.Leased(ctx, child.Parent); !is[*NotFoundError](err) {
			continue
		}
		if err := h.Erase(ctx, child.Session); !is[*NotFoundError](err) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (e *erasure) finishInterrupted(ctx context.Context) error {
	fencer := e.host.abilities.Fencer
	if fencer == nil {
		return nil
	}
	fenced, err := fencer.Fenced(ctx)
	for _, id := range fenced {
		e.fenced[id] = false
	}
	for _, id := range fenced {
		err = errors.Join(err, e.purgeTree(ctx, id))
	}
	clear(e.fenced) // Their ids may be in use again.
	return err
}

// fence takes a session out of use, wherever it is. Its host does that if it can be reached, and so stops the session's calls at once.
func (e *erasure) fence(ctx context.Context, id ID) error {
	h := e.host
	if h.abilities.Relay != nil && !h.sessions.has(id) {
		askCtx, cancel := clock.WithTimeout(ctx, h.cfg.Clock, holderPatience)
		_, _ = h.ask(askCtx, id, relay.Request{Erase: true})
		cancel()
	}
	e.fenced[id] = h.sessions.get(id) != nil
	return h.fenceHere(ctx, id)
}

// fenceHere fences a session in the store, and drops it if this host has it loaded.
func (h *Host) fenceHere(ctx context.Context, id ID) error {
	return h.sessions.whileClaimed(ctx, id, func() error {
		if fencer := h.abilities.Fencer; fencer != nil {
			if err := fencer.Fence(ctx, id); err != nil {
				return err
			}
		}
		h.sessions.setFactory(id, nil)
		h.setbacks.end(id)
		defer h.watcher.Changed(id)
		s := h.sessions.get(id)
		if s == nil {
			return nil
		}
		if err := s.loop.Drop(ctx); err != nil {
			return err
		}
		return s.runners.awaitClosed(ctx)
	})
}

// purgeTree removes a session that has been fenced, after its descendants.
func (e *erasure) purgeTree(ctx context.Context, id ID) error {
	children, err := e.orphansOf(ctx, id)
	if err != nil {
		return err
	}
	// Ids can be used again, so parents can form a circle.
	children = slices.DeleteFunc(children, func(child ID) bool { _, seen := e.fenced[child]; return seen })
	for _, child := range children {
		if err := e.fence(ctx, child); err != nil {
			return err
		}
	}
	for _, child := range children {
		if err := e.purgeTree(ctx, child); err != nil {
			return err
		}
	}
	if err := e.purge(ctx, id); err != nil {
		return err
	}
	e.purged = append(e.purged, id)
	return nil
}

// orphansOf returns the children of a session that has been fenced.
func (e *erasure) orphansOf(ctx context.Context, parent ID) (children []ID, err error) {
	h := e.host
	err = h.sessions.whileClaimed(ctx, birthsClaim(parent), func() (err error) {
		children, err = h.childrenOf(ctx, parent)
		return err
	})
	if err != nil || len(children) == 0 || h.abilities.Fencer == nil {
		return children, err
	}
	// If the id is in use again, the children of its new session are kept.
	successor, err := h.source.Read(ctx, parent)
	if err != nil {
		return children, ctx.Err()
	}
	return slices.DeleteFunc(children, func(id ID) bool {
		child, err := h.source.Read(ctx, id)
		return err == nil && child.Created >= successor.Created
	}), ctx.Err()
}

func (e *erasure) purge(ctx context.Context, id ID) error {
	h := e.host
	if fencer := h.abilities.Fencer; fencer != nil {
		return fencer.Purge(ctx, id)
	}
	err := h.sessions.whileClaimed(ctx, id, func() error { return h.cfg.Store.Delete(ctx, id) })
	if wasLoaded := e.fenced[id]; wasLoaded && is[*NotFoundError](err) {
		return nil // Dropping an ephemeral session has already discarded it.
	}
	return err
}
