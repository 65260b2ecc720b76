package host

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

// ChildNeededError reports a child session that cannot be deleted alone, since its parent would then run its call again.
type ChildNeededError struct{ Session, Parent ID }

func (e *ChildNeededError) Error() string {
	return fmt.Sprintf("session %s carries out a call that session %s still waits for: cancel that turn first, or delete that session", e.Session, e.Parent)
}

// Delete removes a session for good, even a damaged one, with its children and theirs. Its forks, and
// those of its children, are kept. While any host has the session loaded, this one too, or another host has
// one of its descendants, the error is an [*InUseError] and nothing is deleted.
//
// It needs no free space. If it is interrupted, any host that works on the store finishes it, as does deleting again.
func (h *Host) Delete(ctx context.Context, id ID) error {
	return h.deleteTree(ctx, id, func() error {
		if h.sessions.get(id) != nil {
			return &InUseError{Session: id}
		}
		_, err := h.Deletable(ctx, id)
		return err
	})
}

// Erase is [Host.Delete] for a session that may be loaded, here or elsewhere. Its calls are cancelled, and nothing more of it runs.
func (h *Host) Erase(ctx context.Context, id ID) error {
	return h.deleteTree(ctx, id, func() error { return h.checkErasable(ctx, id) })
}

// deleteTree removes a session and its descendants, unless check refuses.
func (h *Host) deleteTree(ctx context.Context, id ID, check func() error) error {
	_, err := h.erasing(ctx, func(e *erasure) error {
		switch err := check(); {
		case is[*NotFoundError](err) && slices.Contains(e.purged, id):
			return nil // An earlier try was interrupted, and has just been finished.
		case err != nil:
			return err
		}
		if err := e.fence(ctx, id); err != nil {
			return err
		}
		return e.purgeTree(ctx, id)
	})
	return err
}

// checkErasable refuses a session that does not exist, that its parent needs, or that is in use elsewhere and cannot be fenced.
func (h *Host) checkErasable(ctx context.Context, id ID) error {
	if h.abilities.Fencer == nil {
		_, err := h.Deletable(ctx, id)
		return err
	}
	if _, err := h.cfg.Store.Leased(ctx, id); err != nil {
		return err
	}
	return h.checkNotNeeded(ctx, id)
}

// EraseLabelled erases each session that has all of the labels, and returns those that it erased,
// children included. It goes on after a failure, and then returns each failure too. A session
// whose log is unreadable and whose labels are not known is such a failure.
func (h *Host) EraseLabelled(ctx context.Context, labels Labels) (erased []ID, err error) {
	if len(labels) == 0 {
		return nil, &fold.InvalidError{Field: "erasing by label", Problem: "needs at least one label"}
	}
	return h.erasing(ctx, func(e *erasure) error {
		ids, failures := h.findToErase(ctx, labels)
		fenced, refusals := e.fenceEach(ctx, ids)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failures = append(failures, refusals...)
		for _, id := range slices.Backward(fenced) {
			failures = append(failures, e.purgeTree(ctx, id))
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
		return errors.Join(failures...)
	})
}

// fenceEach fences those of the sessions that can be erased. A child that is still needed can go once its parent has, so it is tried again.
func (e *erasure) fenceEach(ctx context.Context, ids []ID) (fenced []ID, failures []error) {
	for {
		var needed []ID
		var refusals []error
		for _, id := range ids {
			err := e.host.checkErasable(ctx, id)
			if err == nil {
				err = e.fence(ctx, id)
			}
			switch {
			case ctx.Err() != nil:
				return fenced, failures
			case err == nil:
				fenced = append(fenced, id)
			case is[*ChildNeededError](err):
				needed, refusals = append(needed, id), append(refusals, err)
			case !is[*NotFoundError](err):
				failures = append(failures, err)
			}
		}
		if len(needed) == len(ids) {
			return fenced, append(failures, refusals...)
		}
		ids = needed
	}
}

// findToErase returns the sessions that have the labels. Parents come first, as far as they can be read.
func (h *Host) findToErase(ctx context.Context, labels Labels) (ids []ID, failures []error) {
	page, err := h.Find(ctx, Query{Labels: labels})
	if err != nil {
		return nil, []error{err}
	}
	slices.SortStableFunc(page.Sessions, func(a, b Summary) int { return a.Depth - b.Depth })
	for _, summary := range page.Sessions {
		ids = append(ids, summary.Session)
	}
	for _, unreadable := range page.Unreadable {
		if unreadable.Selected {
			ids = append(ids, unreadable.Session)
		} else {
			failures = append(failures, fmt.Errorf("session %s is kept, as its labels are not known: %w", unreadable.Session, unreadable.Err))
		}
	}
	return ids, failures
}

// Deletable returns the sessions that [Host.Delete] would remove, children before their parents, or
// the error with which it would refuse. It passes over what this host has loaded, and changes nothing.
func (h *Host) Deletable(ctx context.Context, id ID) ([]ID, error) {
	tree, err := h.descendantsFirst(ctx, id, map[ID]bool{})
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, member := range tree {
		switch err := h.checkNotElsewhere(ctx, member); {
		case err == nil:
			ids = append(ids, member)
		case member == id || !is[*NotFoundError](err):
			return nil, wrapForRoot(id, member, err)
		}
	}
	return ids, h.checkNotNeeded(ctx, id)
}

// wrapForRoot wraps an error about a descendant of root, so that it also names root.
func wrapForRoot(root, member ID, err error) error {
	if err == nil || root == member {
		return err
	}
	return fmt.Errorf("session %s is kept, because a child of it cannot be deleted: %w", root, err)
}

// descendantsFirst returns a session and its descendants, children before their parents.
// Ids can be used again, so parents can form a circle. Sessions in visited are therefore skipped.
func (h *Host) descendantsFirst(ctx context.Context, id ID, visited map[ID]bool) (tree []ID, err error) {
	visited[id] = true
	children, err := h.childrenOf(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, child := range children {
		if visited[child] {
			continue
		}
		descendants, err := h.descendantsFirst(ctx, child, visited)
		if err != nil {
			return nil, err
		}
		tree = append(tree, descendants...)
	}
	return append(tree, id), nil
}

func (h *Host) childrenOf(ctx context.Context, parent ID) (children []ID, err error) {
	if parent == (ID{}) {
		return nil, nil
	}
	if !h.Durable() {
		// An ephemeral store has no catalog, and all of its sessions are loaded.
		for _, child := range h.sessions.childrenOf(parent) {
			children = append(children, child.id)
		}
		return children, nil
	}
	return stored.ChildrenOf(ctx, h.source.Catalog(), parent, h.describe)
}

// checkNotNeeded refuses a child whose parent's turn would make it anew.
func (h *Host) checkNotNeeded(ctx context.Context, id ID) error {
	// A session that cannot be read cannot run either, and must stay deletable.
	child, err := h.currentView(ctx, id)
	if err != nil || child.Call == (ID{}) {
		return ctx.Err()
	}
	parent, err := h.View(ctx, child.Parent)
	if err != nil {
		return ctx.Err()
	}
	if stored.StateOf(parent).NeedsChild(&child.Header) {
		return &ChildNeededError{Session: id, Parent: child.Parent}
	}
	return nil
}
