package host

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// ChildNeededError reports a child session that cannot be deleted alone, since its parent would then run its call again.
type ChildNeededError struct{ Session, Parent ID }

func (e *ChildNeededError) Error() string {
	return fmt.Sprintf("session %s carries out a call that session %s still waits for: cancel that turn first, or delete that session", e.Session, e.Parent)
}

// Delete removes a session for good, even a damaged one, with its children and theirs. Its
// forks are kept. While any host has the session loaded, this one too, or another host has
// one of its descendants, the error is an [*InUseError] and nothing is deleted.
//
// Children go first. So after a crash or an error, deleting the session again finishes the job.
func (h *Host) Delete(ctx context.Context, id ID) error {
	_, err := h.deleteTree(ctx, id, false)
	return err
}

// Erase is [Host.Delete] for a session that this host may have loaded. It cancels what the session is doing and closes it first.
// If another host has the session and the store can reach that host, it asks that host to do so.
func (h *Host) Erase(ctx context.Context, id ID) error {
	_, err := h.deleteTree(ctx, id, true)
	return err
}

// EraseLabelled erases each session that has all of the labels, and returns those that it erased,
// children included. It goes on after a failure, and then returns each failure too. A session
// whose log is unreadable and whose labels are not known is such a failure.
func (h *Host) EraseLabelled(ctx context.Context, labels Labels) (erased []ID, err error) {
	if len(labels) == 0 {
		return nil, &fold.InvalidError{Field: "erasing by label", Problem: "needs at least one label"}
	}
	page, err := h.Find(ctx, Query{Labels: labels})
	if err != nil {
		return nil, err
	}
	// Parents go first and take their children with them, since a child that is still needed cannot go alone.
	slices.SortStableFunc(page.Sessions, func(a, b Summary) int { return a.Depth - b.Depth })
	var ids []ID
	var failures []error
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
	for _, id := range ids {
		deleted, err := h.deleteTree(ctx, id, true)
		erased = append(erased, deleted...)
		if ctx.Err() != nil {
			return erased, ctx.Err()
		}
		if !is[*NotFoundError](err) {
			failures = append(failures, err)
		}
	}
	return erased, errors.Join(failures...)
}

// Deletable returns the sessions that [Host.Erase] would remove, children before their
// parents, or the error with which it would refuse if it could ask no other host. It changes nothing.
func (h *Host) Deletable(ctx context.Context, id ID) ([]ID, error) {
	return h.deletable(ctx, id, false)
}

func (h *Host) deletable(ctx context.Context, id ID, mayCloseElsewhere bool) ([]ID, error) {
	tree, err := h.descendantsFirst(ctx, id, map[ID]bool{})
	if err != nil {
		return nil, err
	}
	var ids []ID
	for _, member := range tree {
		leased, err := h.cfg.Store.Leased(ctx, member)
		switch {
		case is[*NotFoundError](err) && member != id:
		case err != nil:
			return nil, err
		case leased && !h.holdsOrClaims(member) && !mayCloseElsewhere:
			return nil, wrapForRoot(id, member, &InUseError{Session: member})
		default:
			ids = append(ids, member)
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
		for _, child := range h.loadedChildren(parent) {
			children = append(children, child.id)
		}
		return children, nil
	}
	for row, err := range h.findRows(ctx, eventlog.Query{Parent: parent, Exhaustive: true}) {
		if err != nil {
			return nil, err
		}
		if row.Parent == parent {
			children = append(children, row.Session)
		}
	}
	return children, nil
}

// checkNotNeeded refuses a child whose parent's turn would make it anew.
func (h *Host) checkNotNeeded(ctx context.Context, id ID) error {
	// A session that cannot be read cannot run either, and must stay deletable.
	child, err := h.currentView(ctx, id)
	if err != nil || child.Call == (ID{}) {
		return ctx.Err()
	}
	parent, err := h.view(ctx, child.Parent)
	if err != nil {
		return ctx.Err()
	}
	if parent.state.NeedsChild(&child.Header) {
		return &ChildNeededError{Session: id, Parent: child.Parent}
	}
	return nil
}

// deleteTree deletes a session and its descendants, and returns those that it deleted.
func (h *Host) deleteTree(ctx context.Context, root ID, mayClose bool) ([]ID, error) {
	if _, err := h.deletable(ctx, root, mayClose && h.canRelay()); err != nil {
		return nil, err
	}
	d := deletion{host: h, root: root, visited: map[ID]bool{}}
	err := d.remove(ctx, root, mayClose)
	return d.deleted, err
}

// deletion is the removal of one session's tree.
type deletion struct {
	host    *Host
	root    ID
	visited map[ID]bool
	deleted []ID
}

// remove stops a session, so that it makes no more children, and then deletes those and itself.
func (d *deletion) remove(ctx context.Context, id ID, mayClose bool) error {
	h := d.host
	d.visited[id] = true
	if mayClose {
		if err := h.closeElsewhere(ctx, id); err != nil {
			return wrapForRoot(d.root, id, err)
		}
	}
	release, err := h.claim(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	session := h.loaded(id)
	if session != nil && !mayClose {
		return &InUseError{Session: id}
	}
	if session != nil {
		if err := session.Close(ctx); err != nil {
			return wrapForRoot(d.root, id, err)
		}
	}
	if err := d.removeChildren(ctx, id); err != nil {
		return err
	}
	err = h.cfg.Store.Delete(ctx, id)
	// Closing an ephemeral session has already discarded it.
	if err == nil || (is[*NotFoundError](err) && session != nil) {
		d.deleted = append(d.deleted, id)
		return nil
	}
	return wrapForRoot(d.root, id, err)
}

func (d *deletion) removeChildren(ctx context.Context, parent ID) error {
	children, err := d.host.childrenOf(ctx, parent)
	if err != nil || len(children) == 0 {
		return err
	}
	if err := d.host.cancelStoredTurn(ctx, parent); err != nil {
		return wrapForRoot(d.root, parent, err)
	}
	for _, child := range children {
		if d.visited[child] {
			continue
		}
		if err := d.remove(ctx, child, true); err != nil && !is[*NotFoundError](err) {
			return err
		}
	}
	return nil
}

// cancelStoredTurn ends the turn of a session that is not loaded, and runs nothing. If a
// deletion stopped half way, that turn would otherwise make its deleted children again.
func (h *Host) cancelStoredTurn(ctx context.Context, id ID) (err error) {
	view, err := h.readStored(ctx, id)
	if is[*NotFoundError](err) || is[*CorruptError](err) {
		return nil
	}
	if err != nil || view.Running() == nil {
		return err
	}
	log, err := h.cfg.Store.Open(ctx, id)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	r, err := replayLog(ctx, id, log, withLedger)
	if err != nil {
		return err
	}
	env := h.env()
	events := fold.Shutdown(r.state, env)
	if len(events) == 0 {
		return nil
	}
	return h.append(log, commitOf(r.state, events, env.Now), events)
}
