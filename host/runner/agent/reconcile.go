package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// defaultReconcileTimeout bounds the check of a tool that has no Timeout, since its turn waits for it.
const defaultReconcileTimeout = time.Minute

// Finding is what a tool has found out about a call whose answer was lost.
type Finding struct {
	standing event.Standing
	result   any
}

// Happened finds that the call had its effect. The model is shown result as if the call had returned it.
func Happened(result any) Finding { return Finding{event.Happened, result} }

// NotHappened finds that the call had no effect, and can no longer have one. It
// then runs again under its key and through the gate, unless it was cancelled.
func NotHappened() Finding { return Finding{standing: event.NotHappened} }

// CannotTell leaves the call's outcome unknown, as the zero Finding and an error do.
func CannotTell() Finding { return Finding{} }

// Reconcile lets a tool find out what became of a call whose answer was lost, before the
// model is told. check is given the call's arguments and its [Call], and must change nothing.
//
// after is the settling time: how long the lost request could still take effect. A
// check that came sooner might find nothing, and the call would then run twice.
func Reconcile[In any](after time.Duration, check func(context.Context, In) (Finding, error)) Option {
	arguments := argumentsOf[In]("agent.Reconcile")
	reconciler := &reconciler{after: after, check: func(ctx context.Context, args json.RawMessage) (Finding, error) {
		in, err := arguments.Read(args)
		if err != nil {
			return CannotTell(), fmt.Errorf("the call's arguments do not fit its check: %w", err)
		}
		return check(ctx, in)
	}}
	return optionFunc(func(t *Tool) { t.reconciler = reconciler })
}

type reconciler struct {
	after time.Duration
	check func(context.Context, json.RawMessage) (Finding, error)
}

// Reconcile implements [host.Reconciler].
func (r *runner) Reconcile(ctx context.Context, action host.Action) (fold.Reconciled, error) {
	defer r.redactPanic()
	found, err := r.reconcile(ctx, action)
	if err != nil {
		return fold.Reconciled{}, r.redactError(err)
	}
	found.Output = r.secrets.Redact(found.Output)
	return found, nil
}

func (r *runner) reconcile(ctx context.Context, action host.Action) (found fold.Reconciled, err error) {
	tool, err := r.toolFor(ctx, action)
	if err != nil || tool.reconciler == nil {
		return found, err
	}
	action.Limit(cmp.Or(tool.Timeout, defaultReconcileTimeout), 0)
	ctx, _ = r.beginCall(ctx, action)
	finding, err := tool.reconciler.check(ctx, json.RawMessage(action.Args))
	if err == nil && finding.result != nil {
		found.Output, err = resultText(finding.result)
	}
	found.Finding = finding.standing
	return found, err
}
