package main

import (
	"context"

	"github.com/refold/refold/host"
)

type resolveCmd struct {
	actionFlags
	Call         string `arg:"" help:"The id that refold ls --unknown --json gives in unknownCalls, or a unique prefix or suffix."`
	Happened     bool   `xor:"finding" required:"" help:"It had its effect."`
	DidNotHappen bool   `xor:"finding" required:"" help:"It had no effect, and can have none any more. It may then be made again."`
	Result       string `placeholder:"TEXT" help:"With --happened, what came of it, for the model."`
}

func (*resolveCmd) Help() string {
	return "Find out in the tool's own system first. The model is told at its next call.\n\nExample:\n\n\trefold resolve order-17 9f3c --happened --result \"refund 881\""
}

func (c *resolveCmd) Run(ctx context.Context, a *app) error {
	if c.Result != "" && c.DidNotHappen {
		return usageError("a call that did not happen has no --result")
	}
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		call, err := findCall(ctx, act.view, c.Call)
		if err != nil {
			return actionResult{}, err
		}
		return act.submit(ctx, "resolved", host.NewID(), host.ResolveCall{Call: call, Happened: c.Happened, Result: c.Result, By: act.by})
	})
}

type completeCmd struct {
	actionFlags
	Call   string `arg:"" help:"The call's key, which refold ls --json gives in waitingFor, or a unique prefix or suffix."`
	Result string `arg:"" help:"The call's result, for the model, or - for stdin."`
	Failed bool   `help:"The result is the job's error."`
}

func (*completeCmd) Help() string {
	return "This does what the job's callback would.\n\nExample:\n\n\trefold complete deploy-41 9f3c \"all tests passed\""
}

func (c *completeCmd) Run(ctx context.Context, a *app) (err error) {
	if c.Result == "-" {
		c.Result, err = a.readText(ctx, "result")
		if err != nil {
			return err
		}
	}
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		call, err := findCall(ctx, act.view, c.Call)
		if err != nil {
			return actionResult{}, err
		}
		return act.submitOnce(ctx, "completed", host.CompleteCall{Call: call, Result: c.Result, Failed: c.Failed, By: act.by})
	})
}
