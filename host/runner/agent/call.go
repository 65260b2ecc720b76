package agent

import (
	"context"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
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
		running.progress(text)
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

type runningContextKey struct{}

// runningCall receives what a tool gives besides its result.
type runningCall struct {
	progress func(text string)

	mu     sync.Mutex
	images []event.Image
}

func (c *runningCall) attached() []event.Image {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.images)
}
