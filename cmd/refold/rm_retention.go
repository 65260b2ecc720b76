package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/stored"
)

// keptError reports an old session that --older-than keeps. That is no failure.
type keptError struct {
	session host.ID
	because string
}

func (e *keptError) Error() string {
	return fmt.Sprintf("session %s is kept, because %s", e.session, e.because)
}

// checkRetention returns a [*keptError] if --older-than is given and must keep a tree, whose last session is its root.
func (c *rmCmd) checkRetention(ctx context.Context, st storeHost, tree []host.ID) error {
	if c.OlderThan == nil {
		return nil
	}
	root := tree[len(tree)-1]
	var views []*host.View
	for _, id := range tree {
		view, err := st.Read(ctx, id)
		_, isDamaged := errors.AsType[*host.CorruptError](err)
		_, isGone := errors.AsType[*host.NotFoundError](err)
		switch {
		case isDamaged, isGone: // A damaged child goes with its parent.
		case err != nil:
			return fmt.Errorf("session %s is kept, since it may be unfinished: %w", root, err)
		case view.Updated.Time().Before(c.OlderThan.ago()):
			views = append(views, view)
		case id == root:
			return &keptError{root, "it was updated meanwhile"}
		default:
			return &keptError{root, fmt.Sprintf("its child %s is not that old", id)}
		}
	}
	if c.Force {
		return nil
	}
	for _, view := range views {
		if state := stored.StateOf(view); state.Unfinished() || state.Due() != 0 {
			return &keptError{root, "it has unfinished work: cancel that, or pass --force"}
		}
	}
	call, err := unexplainedCall(ctx, views)
	if call != nil {
		return &keptError{root, fmt.Sprintf("the outcome of call %s is unknown: resolve that, or pass --force", call.Item)}
	}
	return err
}

// unexplainedCall returns a call of the sessions whose outcome is unknown, and that nobody cut short by cancelling its turn.
func unexplainedCall(ctx context.Context, views []*host.View) (*event.PastCall, error) {
	var unknown []event.PastCall
	for _, view := range views {
		unknown = append(unknown, view.UnknownCalls...)
	}
	if len(unknown) == 0 {
		return nil, nil
	}
	cancelled := map[host.ID]bool{} // calls and turns
	for _, view := range views {
		for record, err := range view.Records(ctx, view.Floor()) {
			if err != nil {
				return nil, err
			}
			switch e := record.Event.(type) {
			case *event.ItemEnded:
				cancelled[e.ID] = e.Status == event.Cancelled
			case *event.TurnEnded:
				cancelled[e.Turn] = fold.CancelledByClient(e)
			}
		}
	}
	for _, call := range unknown {
		if !cancelled[call.Item] || !cancelled[call.Turn] {
			return &call, nil
		}
	}
	return nil, nil
}
