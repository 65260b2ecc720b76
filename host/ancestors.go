package host

import (
	"context"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// maxAncestors bounds a walk up from a child. A stored log may be deeper than [fold.MaxDepth], or name a cycle.
const maxAncestors = 64

// visitOnly is how news of its family reaches a session that no host has. Its pool loads it, if it then has work.
var visitOnly = OpenOptions{user: loop.Engine, onlyVisits: true}

// ancestorsOf describes a parent and the sessions above it, for the child that call made.
// It waits for no session's loop, so a loop may call it.
func (h *Host) ancestorsOf(ctx context.Context, parent, call ID) (fold.Ancestors, error) {
	ancestors := fold.NoAncestors(call)
	for parent != (ID{}) && len(ancestors.Modes) < maxAncestors {
		next, err := h.asAncestor(ctx, parent)
		switch {
		case is[*NotFoundError](err):
			return ancestors, nil
		case is[*CorruptError](err):
			return ancestors.WithDamaged(), nil
		case err != nil:
			return ancestors, err
		}
		ancestors = ancestors.With(next, call)
		parent, call = next.Parent, next.Call
	}
	return ancestors, nil
}

// asAncestor returns a session as of its last commit.
func (h *Host) asAncestor(ctx context.Context, id ID) (fold.Ancestor, error) {
	if s := h.sessions.get(id); s != nil {
		return s.loop.AsAncestor(), nil
	}
	view, err := h.source.Read(ctx, id)
	if err != nil {
		return fold.Ancestor{}, err
	}
	return stored.StateOf(view).AsAncestor(), nil
}

// tellFamily passes on what a session has just stored. A change of mode and the end of a child call go down, which only makes
// a child act sooner: each also looks at its ancestors before it lets any call run. What became of a child's call goes up.
func (h *Host) tellFamily(session *fold.Header, events []event.Event) {
	for _, e := range events {
		switch e := e.(type) {
		case *event.ModeChanged:
			h.advanceChildren(session.Session)
		case *event.ItemEnded:
			if e.Call != nil && e.Call.Child != "" && e.Status != Completed {
				h.advanceChildren(session.Session)
			}
		case *event.CallResolved:
			if parent, resolved := session.Parent, fold.ChildResolved(*e); session.Call != (ID{}) {
				h.background.Go(func() { _ = h.inform(parent, resolved.ID(), resolved) })
			}
		}
	}
}

// tellFamilyNow is tellFamily for a visit, whose host may close as soon as it has answered. What fails is left to tellFamily.
func (h *Host) tellFamilyNow(session *fold.Header, events []event.Event) {
	var left []event.Event
	for _, e := range events {
		if resolved, ok := e.(*event.CallResolved); ok && session.Call != (ID{}) {
			command := fold.ChildResolved(*resolved)
			if err := h.submitAsEngine(h.lifetime, session.Parent, command.ID(), command, visitOnly); err == nil {
				continue
			}
		}
		left = append(left, e)
	}
	h.tellFamily(session, left)
}

// wakeParent is the host's [stored.Source.WakeParent]. Like the commit that waits for it, it is not called off.
func (h *Host) wakeParent(child *fold.Header, command fold.WakeParent) error {
	ctx := context.Background()
	callHasEnded := func() bool {
		ancestors, err := h.ancestorsOf(ctx, child.Parent, child.Call)
		return err == nil && ancestors.CallEnded
	}
	if callHasEnded() {
		return nil
	}
	o := visitOnly
	o.forCommit = true
	err := h.submitAsEngine(ctx, child.Parent, command.ID(), command, o)
	// No retry would change a rejection, and the parent still wakes when its wait falls due.
	if err == nil || is[*Rejection](err) || callHasEnded() {
		return nil
	}
	return fmt.Errorf("cannot wake its parent: %w", err)
}

func (h *Host) advanceChildren(parent ID) {
	for _, child := range h.sessions.childrenOf(parent) {
		child.loop.Advance()
	}
}
