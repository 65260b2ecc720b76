package host

import (
	"context"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// lazyRunner stands in for the runner of a session that is loaded only to deliver events, and builds that
// runner if a turn comes to need it. So a delivery starts no MCP server, and does not wait for a factory that fails.
type lazyRunner struct {
	build func(context.Context) (Runner, error)

	mu     sync.Mutex
	runner Runner
	closed bool
}

func (h *Host) newLazyRunner(session fold.Header, factory RunnerFactory) *lazyRunner {
	return &lazyRunner{build: func(ctx context.Context) (Runner, error) { return h.newRunner(ctx, &session, factory) }}
}

// get returns the runner, or the wait that follows a failure to build it.
func (l *lazyRunner) get(ctx context.Context) (_ Runner, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, ErrClosed
	case l.runner == nil:
		if l.runner, err = l.build(ctx); err != nil {
			return nil, fold.Postponed{Reason: err.Error(), Kind: event.EnvironmentError}
		}
	}
	return l.runner, nil
}

func (l *lazyRunner) Step(ctx context.Context, step *Step) (Reply, error) {
	runner, err := l.get(ctx)
	if err != nil {
		return Reply{}, err
	}
	return runner.Step(ctx, step)
}

func (l *lazyRunner) Act(ctx context.Context, action Action) (string, error) {
	runner, err := l.get(ctx)
	if err != nil {
		return "", err
	}
	return runner.Act(ctx, action)
}

func (l *lazyRunner) Reconcile(ctx context.Context, action Action) (fold.Reconciled, error) {
	runner, err := l.get(ctx)
	if reconciler, ok := runner.(Reconciler); ok {
		return reconciler.Reconcile(ctx, action)
	}
	return fold.Reconciled{}, err
}

func (l *lazyRunner) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	return closeRunner(l.runner)
}
