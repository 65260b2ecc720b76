package host

import (
	"cmp"
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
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
	fork := fold.ForkOf{Open: h.stated(o.OpenOptions), Source: source, Turn: o.Turn}
	return h.makeOnce(ctx, "session/fork", SessionFor(o.Command), o.OpenOptions, fork.CheckRetry, func() (*Session, error) {
		view, err := h.current(ctx, source)
		if err != nil {
			return nil, err
		}
		s, err := h.fork(ctx, view, fork, o.OpenOptions)
		return s, view.explain(err)
	})
}

func (h *Host) fork(ctx context.Context, source *View, fork fold.ForkOf, o OpenOptions) (*Session, error) {
	cut, base, err := source.origin(ctx)
	if err != nil {
		return nil, err
	}
	first := cut.Header.Seq + 1
	found, err := source.foldUntil(ctx, cut, nil, func() bool {
		if fork.Turn == (ID{}) {
			return cut.Header.Seq == source.state.LastIdleSeq
		}
		return cut.Header.LastTurn != nil && cut.Header.LastTurn.Turn == fork.Turn
	})
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, &TurnNotFoundError{fork.Source, fork.Turn}
	}
	copied := eventlog.Encode(eventlog.Forward(ctx, fork.Source, source.log, first, cut.Header.Seq))
	env := h.env()
	events, err := fold.Fork(cut, &source.Header, base, fork, env)
	if err != nil {
		return nil, err
	}
	return h.create(ctx, cut, o, func(yield func(eventlog.Commit, error) bool) {
		for commit, err := range copied {
			if !yield(commit, err) || err != nil {
				return
			}
		}
		yield(commitOf(cut, events, env.Now), nil)
	})
}
