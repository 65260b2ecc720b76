package host

import (
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

// maxAncestors bounds a walk up from a child. A stored log may be deeper than [fold.MaxDepth], or name a cycle.
const maxAncestors = 64

// ancestorsOf describes a parent and the sessions above it, for the child that call made.
// It waits for no session's loop, so a loop may call it.
func (h *Host) ancestorsOf(ctx context.Context, parent, call ID) (fold.Ancestors, error) {
	ancestors := fold.Ancestors{CallEnded: call != ID{}}
	for id := parent; id != (ID{}) && len(ancestors.Modes) < maxAncestors; {
		header, childCall, err := h.lastCommitted(ctx, id)
		switch {
		case is[*NotFoundError](err):
			return ancestors, nil
		case is[*CorruptError](err):
			return ancestors.WithDamaged(), nil
		case err != nil:
			return ancestors, err
		}
		if id == parent && childCall == call {
			ancestors.CallEnded = false
		}
		ancestors.Modes = append(ancestors.Modes, header.Mode.Mode)
		id = header.Parent
	}
	return ancestors, nil
}

// lastCommitted returns a session's header and its running child call, as of its last commit.
func (h *Host) lastCommitted(ctx context.Context, id ID) (header fold.Header, childCall ID, err error) {
	if s := h.sessions.get(id); s != nil {
		summary, childCall := s.loop.Committed()
		return summary.Header, childCall, nil
	}
	view, err := h.source.Read(ctx, id)
	if err != nil {
		return header, childCall, err
	}
	return view.Header, stored.StateOf(view).ChildCall(), nil
}

// tellChildren passes down what a session has just stored: a change of mode, or the end of a child call.
// This only makes a child act sooner. Each also looks at its ancestors before it lets any call run.
func (h *Host) tellChildren(parent ID, events []event.Event) {
	for _, e := range events {
		switch e := e.(type) {
		case *event.ModeChanged:
			for _, child := range h.sessions.childrenOf(parent) {
				child.loop.Advance()
			}
		case *event.ItemEnded:
			if e.Call != nil && e.Call.Child != "" {
				h.background.Go(func() { h.dismissChild(e) })
			}
		}
	}
}

// dismissChild cancels the child of a call that has ended before it. An ephemeral child is also closed, since it would never unload.
func (h *Host) dismissChild(call *event.ItemEnded) {
	id := ChildSession(call.ID)
	switch child := h.sessions.get(id); {
	case child != nil && !h.Durable():
		child.loop.Advance()
		_ = child.Close(context.Background())
	case child != nil:
		child.loop.Advance()
	case h.Durable() && call.OutcomeUnknown:
		// If this fails, the child was never made, or its next host will cancel it.
		_, _ = h.Submit(h.lifetime, id, event.Derive(call.ID, "dismissal"), Withdraw{Turn: fold.ChildTurnFor(call.ID)})
	}
}
