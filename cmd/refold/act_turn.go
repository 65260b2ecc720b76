package main

import (
	"context"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

type cancelCmd struct {
	actionFlags
	Turn *string `placeholder:"TURN" help:"The turn's id, or a unique prefix or suffix. Default: the running one, or else the first that is queued."`
}

func (*cancelCmd) Help() string {
	return "Turns that are queued behind it go on. A call that is cut short has an unknown outcome.\n\nExample:\n\n\trefold cancel order-17"
}

func (c *cancelCmd) Run(ctx context.Context, a *app) error {
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		turn, err := c.target(ctx, act.view)
		if err != nil {
			return actionResult{}, err
		}
		if !act.view.Unfinished(turn) {
			if result, err := act.view.Result(ctx, turn); err == nil && result.Terminal == host.Cancelled {
				return actionResult{Done: "cancelled", Subject: turn, Repeated: true}, nil
			}
		}
		return act.submit(ctx, "cancelled", host.NewID(), host.Withdraw{Turn: turn, By: act.by})
	})
}

func (c *cancelCmd) target(ctx context.Context, view *host.View) (host.ID, error) {
	switch last := view.LastTurn; {
	case c.Turn != nil:
		return findTurn(ctx, view, *c.Turn)
	case view.Running() != nil:
		return view.Running().ID, nil
	case len(view.Queue()) > 0:
		return view.Queue()[0].ID, nil
	case last != nil && last.Terminal == host.Cancelled:
		return last.Turn, nil
	}
	return host.ID{}, fmt.Errorf("session %s has no unfinished turn, so there is nothing to cancel", view.Session)
}

type retryCmd struct {
	actionFlags
}

func (*retryCmd) Help() string {
	return "A new turn carries on from where the last one failed, with no new prompt. Calls that have ended are not made again.\n\nExample:\n\n\trefold retry order-17"
}

func (c *retryCmd) Run(ctx context.Context, a *app) error {
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		isUnfinished := act.view.Running() != nil || len(act.view.Queue()) > 0
		if last := act.view.LastTurn; !isUnfinished && last != nil && last.Terminal == host.Failed {
			return act.submit(ctx, "retried as turn", host.NewID(), host.RetryTurn{Turn: last.Turn, By: act.by})
		}
		retry, err := latestTurnIfRetry(ctx, act.view)
		if err == nil && retry == (host.ID{}) {
			err = fmt.Errorf("session %s is %s: only a last turn that has failed can be retried", act.view.Session, act.view.Phase)
		}
		return actionResult{Done: "retried as turn", Subject: retry, Repeated: true}, err
	})
}

// latestTurnIfRetry returns the turn that was admitted last, if that retries another and was not taken back.
func latestTurnIfRetry(ctx context.Context, view *host.View) (retry host.ID, err error) {
	note := func(turn, retries host.ID) {
		retry = host.ID{}
		if retries != (host.ID{}) {
			retry = turn
		}
	}
	for record, err := range view.Records(ctx, view.Floor()) {
		if err != nil {
			return host.ID{}, err
		}
		switch e := record.Event.(type) {
		case *event.TurnQueued:
			note(e.Turn, e.Retries)
		case *event.TurnStarted:
			note(e.Turn, e.Retries)
		}
	}
	hasCompleted := view.LastTurn != nil && view.LastTurn.Turn == retry && view.LastTurn.Terminal == host.Completed
	if !hasCompleted && !view.Unfinished(retry) {
		return host.ID{}, nil
	}
	return retry, nil
}
