package agent

import (
	"context"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
)

// Call describes the call that a tool is serving.
type Call struct {
	Session   host.ID
	Turn      host.ID
	Labels    host.Labels // the session's
	Workspace string      // the session's directory, if it has one
	// Key is the same each time that this call is run, and differs from that of
	// every other call. Give it to any service that takes an idempotency key.
	Key host.ID
	// Attempt counts the runs under Key, from 1. In a [Reconcile] check, it is the last one that was permitted.
	Attempt int
}

type callContextKey struct{}

// CallFrom returns the call that ctx was made for, or the zero Call outside a tool.
func CallFrom(ctx context.Context) Call {
	call, _ := ctx.Value(callContextKey{}).(Call)
	return call
}

// WithCall returns a context for which [CallFrom] returns call. It lets a test call a tool's function directly.
func WithCall(ctx context.Context, call Call) context.Context {
	return context.WithValue(ctx, callContextKey{}, call)
}

// Progress tells whoever watches the session how the call that ctx was made for is
// getting on. The model is not told. Frequent reports are thinned out, so call it freely.
// An empty text says only that the call is alive, which matters to a [Tool.Silence].
func Progress(ctx context.Context, text string) {
	if running, ok := ctx.Value(runningContextKey{}).(*runningCall); ok {
		running.action.Progress(running.secrets.Redact(text))
	}
}

// Attach adds images to the result of the call that ctx was made for. They are
// dropped if it fails. A model that takes images is shown them with the result.
func Attach(ctx context.Context, images ...event.Image) {
	if running, ok := ctx.Value(runningContextKey{}).(*runningCall); ok {
		running.mu.Lock()
		defer running.mu.Unlock()
		running.images = append(running.images, images...)
	}
}

// AfterLogged has f called once the session's log holds what the tool, or its [Reconcile]
// check, is about to return. After a crash it is never called, so use it only to tidy up.
func AfterLogged(ctx context.Context, f func()) {
	if running, ok := ctx.Value(runningContextKey{}).(*runningCall); ok {
		running.action.AfterLogged(f)
	}
}

type runningContextKey struct{}

// runningCall receives what a tool gives besides its result.
type runningCall struct {
	action  host.Action
	secrets secret.Set

	mu     sync.Mutex
	images []event.Image // held back until middleware has let the result pass
}

// beginCall returns the context in which a tool serves an action.
func (r *runner) beginCall(ctx context.Context, action host.Action) (context.Context, *runningCall) {
	running := &runningCall{action: action, secrets: r.secrets}
	ctx = WithCall(ctx, Call{
		Session: action.Session, Turn: action.Turn, Labels: action.Labels, Workspace: action.Workspace,
		Key: action.Item, Attempt: action.Attempt,
	})
	return context.WithValue(ctx, runningContextKey{}, running), running
}

func (c *runningCall) releaseImages() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.action.Attach(c.images...)
}
