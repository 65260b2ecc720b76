package host

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// maxAncestors bounds a walk up from a child. A stored log may be deeper than [fold.MaxDepth], or name a cycle.
const maxAncestors = 64

// lookUpAncestors puts into the batch of a child session what its ancestors are doing, if any of tasks may depend on that.
func (s *Session) lookUpAncestors(b *batch, tasks []task) (err error) {
	decides := func(t task) bool { return t.decide != nil && !t.streams }
	if s.parent != (ID{}) && slices.ContainsFunc(tasks, decides) {
		b.env.Ancestors, err = s.host.ancestorsOf(context.Background(), s.parent, s.state.Header.Call)
	}
	return err
}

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
			// Its mode cannot be known, so the child must assume the narrowest.
			ancestors.Modes = append(ancestors.Modes, event.DenyUnmatched)
			return ancestors, nil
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
	if s := h.loaded(id); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.summary.Header, s.childCall, nil
	}
	view, err := h.readStored(ctx, id)
	if err != nil {
		return header, childCall, err
	}
	return view.Header, view.state.ChildCall(), nil
}

// tellChildren passes down what a session has just stored: a change of mode, or the end of a child call.
// This only makes a child act sooner. Each also looks at its ancestors before it lets any call run.
func (h *Host) tellChildren(parent ID, events []event.Event) {
	for _, e := range events {
		switch e := e.(type) {
		case *event.ModeChanged:
			for _, child := range h.loadedChildren(parent) {
				child.post(task{decide: child.advance})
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
	if h.Durable() && !call.OutcomeUnknown {
		return
	}
	ctx := context.Background()
	child, err := h.loadForEngine(ctx, fold.ChildSessionFor(call.ID), nil)
	if err != nil {
		return // It was never made, or its present or next host will cancel it.
	}
	child.post(task{decide: child.advance})
	if !h.Durable() {
		_ = child.Close(ctx)
	}
}
