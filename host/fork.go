package host

import (
	"cmp"
	"context"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// ForkOptions is what a fork may state.
type ForkOptions struct {
	OpenOptions
	// Turn is the last turn to keep. Default: everything but a turn that is still running.
	Turn ID
}

// Fork makes a new session with a copy of source's history, and loads it. It
// needs no lease on source and does not depend on it afterwards. The fork has
// source's present pins, model and mode, and none of its grants, queued turns or requests.
func (h *Host) Fork(ctx context.Context, source ID, o ForkOptions) (*Session, error) {
	if err := h.requireDurable("fork"); err != nil {
		return nil, err
	}
	o.Command = cmp.Or(o.Command, NewID())
	fork := fold.ForkOf{Open: h.foldOpen(o.OpenOptions), Source: source, Turn: o.Turn}
	return h.makeOnce(ctx, "session/fork", SessionFor(o.Command), o.OpenOptions, fork.CheckRetry, func() (*Session, error) {
		view, err := h.currentView(ctx, source)
		if err != nil {
			return nil, err
		}
		for {
			s, err := h.fork(ctx, view, fork, o.OpenOptions)
			if err == nil {
				return s, nil
			}
			view, err = view.AfterPrune(ctx, err)
			if err != nil {
				return nil, err
			}
		}
	})
}

// CreateFork is [Host.Fork] for a caller that works by id, as [Host.Create] is for Start. It needs no runner.
func (h *Host) CreateFork(ctx context.Context, source ID, o ForkOptions) (ID, error) {
	o.Command, o.user = cmp.Or(o.Command, NewID()), loop.CallerByID
	if _, err := h.Fork(ctx, source, o); err != nil {
		return ID{}, err
	}
	return SessionFor(o.Command), nil
}

func (h *Host) fork(ctx context.Context, source *View, fork fold.ForkOf, o OpenOptions) (*Session, error) {
	draft, err := stored.DraftFork(ctx, source, fork, h.env(o.NewRunner))
	if err != nil {
		return nil, err
	}
	return h.create(ctx, draft, o)
}
