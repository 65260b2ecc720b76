package agenttest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// ErrCrashed is the cause of whatever fails because its [Host] has crashed.
var ErrCrashed = errors.New("the host has crashed")

// process stands for the operating system's process of one host. Once it is
// killed, that host can store nothing and start nothing, and its leases are free.
type process struct {
	alive context.Context // ends when the process is killed
	end   context.CancelCauseFunc

	// writes is held for reading by each write, so that a kill falls between two of them.
	writes sync.RWMutex

	mu      sync.Mutex
	crashAt Point
	logs    map[*crashableLog]struct{} // that are open
}

func newProcess() *process {
	p := &process{logs: map[*crashableLog]struct{}{}}
	p.alive, p.end = context.WithCancelCause(context.Background())
	return p
}

func (p *process) dead() bool { return p.alive.Err() != nil }

// kill returns once the writes under way have ended and the leases are free.
func (p *process) kill() {
	p.writes.Lock()
	defer p.writes.Unlock()
	p.end(ErrCrashed)
	p.mu.Lock()
	defer p.mu.Unlock()
	for log := range p.logs {
		_ = log.Log.Close() // a kill reports nothing
	}
	clear(p.logs)
}

func (p *process) setCrashPoint(point Point) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.crashAt = point
}

// reach notes that the host is at a moment, and kills it if that is its crash point. It returns [ErrCrashed] if the host is dead.
func (p *process) reach(at moment, tool string) error {
	p.mu.Lock()
	reached := p.crashAt.moment == at && p.crashAt.tool == tool
	if reached && at == afterCommit {
		p.crashAt.commits--
		reached = p.crashAt.commits <= 0
	}
	p.mu.Unlock()
	if reached {
		p.kill()
	}
	return context.Cause(p.alive)
}

// write runs a change to the store, unless the process is dead.
func (p *process) write(change func() error) error {
	p.writes.RLock()
	defer p.writes.RUnlock()
	if p.dead() {
		return ErrCrashed
	}
	return change()
}

// commit is write for a change that stores a commit.
func (p *process) commit(change func() error) error {
	if err := p.write(change); err != nil {
		return err
	}
	return p.reach(afterCommit, "")
}

// untilKilled is a log handler that falls silent with its process, whose every write then fails.
type untilKilled struct {
	slog.Handler
	process *process
}

func (h untilKilled) Enabled(ctx context.Context, level slog.Level) bool {
	return !h.process.dead() && h.Handler.Enabled(ctx, level)
}

func (h untilKilled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return untilKilled{h.Handler.WithAttrs(attrs), h.process}
}

// runners returns a factory whose runners stop with the process.
func (p *process) runners(build host.RunnerFactory) host.RunnerFactory {
	return func(ctx context.Context, session host.Binding) (host.Runner, error) {
		runner, err := build(ctx, session)
		if err != nil {
			return nil, err
		}
		return &crashableRunner{runner: runner, process: p}, nil
	}
}

// crashableRunner is a runner that starts no call once its process is dead, and cancels those under way.
type crashableRunner struct {
	runner  host.Runner
	process *process
}

func (r *crashableRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	if err := r.process.reach(beforeModel, ""); err != nil {
		return host.Reply{}, err
	}
	ctx, release := r.cancelAtKill(ctx)
	defer release()
	reply, err := r.runner.Step(ctx, step)
	if crash := r.process.reach(afterModel, ""); crash != nil {
		return host.Reply{}, crash
	}
	return reply, err
}

func (r *crashableRunner) Act(ctx context.Context, action host.Action) (string, error) {
	if err := r.process.reach(beforeTool, action.Tool); err != nil {
		return "", err
	}
	ctx, release := r.cancelAtKill(ctx)
	defer release()
	output, err := r.runner.Act(ctx, action)
	if crash := r.process.reach(afterTool, action.Tool); crash != nil {
		return "", crash
	}
	return output, err
}

func (r *crashableRunner) Reconcile(ctx context.Context, action host.Action) (fold.Reconciled, error) {
	reconciler, ok := r.runner.(host.Reconciler)
	if !ok || r.process.dead() {
		return fold.Reconciled{}, nil
	}
	ctx, release := r.cancelAtKill(ctx)
	defer release()
	return reconciler.Reconcile(ctx, action)
}

func (r *crashableRunner) cancelAtKill(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.process.alive, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (r *crashableRunner) Close() error {
	if closer, ok := r.runner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
