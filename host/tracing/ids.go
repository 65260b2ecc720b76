package tracing

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/refold/refold/host"
)

// chosenIDs gives a span the id that [withID] has put in its context. A span with no parent names its trace too.
type chosenIDs struct{}

type idKey struct{}

func withID(ctx context.Context, id host.ID) context.Context {
	return context.WithValue(ctx, idKey{}, id)
}

func (chosenIDs) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id := ctx.Value(idKey{}).(host.ID)
	// A sampler takes the last eight bytes for random, and in a UUID the first two bits of those are fixed.
	return trace.TraceID(append(id[8:16:16], id[:8]...)), spanID(id)
}

func (chosenIDs) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	return spanID(ctx.Value(idKey{}).(host.ID))
}

// spanID returns the half of a UUID whose variant bits keep it from being zero.
func spanID(id host.ID) trace.SpanID { return trace.SpanID(id[8:]) }
