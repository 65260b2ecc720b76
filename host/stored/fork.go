package stored

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// DraftFork returns a fork of the session that source shows. Its events are read when it is stored. If a
// prune has freed them by then, the error is one for [View.AfterPrune].
func DraftFork(ctx context.Context, source *View, fork fold.ForkOf, env fold.Env) (Draft, error) {
	cut, err := source.stateAt(ctx, fork.Cut(source.state))
	if errors.Is(err, errNoCut) {
		return Draft{}, &TurnNotFoundError{fork.Source, fork.Turn}
	}
	if err != nil {
		return Draft{}, source.typedError(err)
	}
	checkpoint, err := source.checkpointFor(ctx, cut, source.Floor())
	if err != nil {
		return Draft{}, source.typedError(err)
	}
	copied := eventlog.Encode(source.recordsToCopy(ctx, checkpoint, cut.Header.Seq))
	if source.Floor() == 1 {
		checkpoint = nil // The source was never pruned.
	}
	events, err := fold.Fork(cut, &source.Header, checkpoint, fork, env)
	if err != nil {
		return Draft{}, err
	}
	events = append(events, fold.CopyGuard(cut, source.state, env)...)
	return Draft{cut, func(yield func(eventlog.Commit, error) bool) {
		for commit, err := range copied {
			if !yield(commit, source.typedError(err)) || err != nil {
				return
			}
		}
		yield(firstCommit(cut, events, env.Now), nil)
	}}, nil
}
