package eventlog

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog/event"
)

// ErrNotAnswered reports a relayed request that no writer will answer: the log
// is not leased, its writer takes no requests, or the request was lost. The
// writer may still have acted on it.
var ErrNotAnswered = errors.New("no writer of the session answered: load it, or ask again")

// Relay carries requests to the writer of a log, in whatever
// process that is. It does not look into requests or answers.
type Relay interface {
	// Ask returns the answer of the [Handler] of the session's writer, or
	// [ErrNotAnswered]. One request may reach a handler more than once.
	Ask(ctx context.Context, session event.ID, request []byte) (answer []byte, err error)
}

// Handler answers a relayed request. It is called from many goroutines, and ctx
// ends with the lease. An empty answer reaches the sender as [ErrNotAnswered].
type Handler func(ctx context.Context, request []byte) (answer []byte)

// Answerer belongs to a log whose store has a [Relay].
type Answerer interface {
	// HandleRequests has handler answer the log's requests until the log is closed.
	HandleRequests(handler Handler)
}
