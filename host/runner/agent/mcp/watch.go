package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	toolsChangedMethod = "notifications/tools/list_changed"
	progressMethod     = "notifications/progress"
	cancelledMethod    = "notifications/cancelled"
)

// watchedConnection sits between the SDK and its transport, and sees each message in order. It notices a
// loss, follows exchanges, and keeps responses as they were sent, since the SDK rounds their numbers to float64.
type watchedConnection struct {
	sdk.Connection
	lost         atomic.Bool // no further call should be sent
	toolsCurrent atomic.Bool // the tools were listed, and the server has announced no change since
	exchanges    sync.Map    // from a jsonrpc.ID, and from a progress token, to *exchange
}

// exchange is one request, and what has come of it.
type exchange struct {
	progressToken string
	progress      chan sdk.ProgressNotificationParams // holds the latest report that has not been taken
	abort         context.CancelCauseFunc

	request  atomic.Pointer[jsonrpc.Request] // nil until it is handed to the transport
	sending  atomic.Bool                     // the transport has begun to send it
	response atomic.Pointer[jsonrpc.Response]
}

type exchangeKey struct{}

func exchangeIn(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

// noteSending is called by a transport just before the first byte of a message leaves.
func noteSending(ctx context.Context) {
	if x := exchangeIn(ctx); x != nil {
		x.sending.Store(true)
	}
}

// begin returns a context under which to make one request. The exchange must be ended.
func (w *watchedConnection) begin(ctx context.Context) (context.Context, *exchange) {
	ctx, abort := context.WithCancelCause(ctx)
	x := &exchange{progressToken: rand.Text(), progress: make(chan sdk.ProgressNotificationParams, 1), abort: abort}
	w.exchanges.Store(x.progressToken, x)
	return context.WithValue(ctx, exchangeKey{}, x), x
}

// end forgets an exchange. If err is how its request failed, end returns the most telling form of that.
func (w *watchedConnection) end(ctx context.Context, x *exchange, err error) error {
	w.exchanges.Delete(x.progressToken)
	request := x.request.Load()
	if request != nil {
		w.exchanges.Delete(request.ID)
	}
	switch {
	case err == nil:
		return nil
	case request == nil:
		return &notSentError{err}
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return err
}

// askToCancel tells the server that a request is no longer wanted. Unlike the SDK, it leaves the answer awaited.
func (w *watchedConnection) askToCancel(ctx context.Context, request *jsonrpc.Request) {
	params, _ := json.Marshal(sdk.CancelledParams{RequestID: request.ID.Raw()}) // an id always encodes
	_ = w.Write(ctx, &jsonrpc.Request{Method: cancelledMethod, Params: params}) // a server may ignore it anyway
}

// Connect lets the connection serve as its own [sdk.Transport].
func (w *watchedConnection) Connect(context.Context) (sdk.Connection, error) { return w, nil }

func (w *watchedConnection) Write(ctx context.Context, message jsonrpc.Message) error {
	x := exchangeIn(ctx)
	if x == nil {
		return w.Connection.Write(ctx, message)
	}
	request, isRequest := message.(*jsonrpc.Request)
	if !isRequest || !request.IsCall() {
		// A cancellation has its request's context, and its fate must not be taken for the request's.
		return w.Connection.Write(context.WithValue(ctx, exchangeKey{}, nil), message)
	}
	x.request.Store(request)
	w.exchanges.Store(request.ID, x)
	return w.Connection.Write(ctx, message)
}

func (w *watchedConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := w.Connection.Read(ctx)
	if err != nil {
		w.lost.Store(true)
		return nil, err
	}
	switch m := message.(type) {
	case *jsonrpc.Response:
		if x, isAwaited := w.exchanges.LoadAndDelete(m.ID); isAwaited {
			x.(*exchange).response.Store(m)
		}
	case *jsonrpc.Request:
		// The SDK runs its handlers beside the reader, which can be too late for the step after a call.
		switch m.Method {
		case toolsChangedMethod:
			w.toolsCurrent.Store(false)
		case progressMethod:
			w.noteProgress(m.Params)
		}
	}
	return message, nil
}

// noteProgress never blocks, because the reader is the only sender.
func (w *watchedConnection) noteProgress(params json.RawMessage) {
	var report sdk.ProgressNotificationParams
	_ = json.Unmarshal(params, &report) // what is left of a malformed one still shows that the call is alive
	token, _ := report.ProgressToken.(string)
	awaited, isAwaited := w.exchanges.Load(token)
	if !isAwaited {
		return
	}
	x := awaited.(*exchange)
	select {
	case <-x.progress:
	default:
	}
	x.progress <- report
}

func (w *watchedConnection) Close() error {
	w.lost.Store(true)
	return w.Connection.Close()
}

// withProcessOutput adds to a failure the stderr and exit status of the server's process, if it has one.
func (w *watchedConnection) withProcessOutput(err error) error {
	program, ok := w.Connection.(*stdioConnection)
	if !ok {
		return err
	}
	return program.explain(err)
}

// noteFailure gives up the connection after a failed call, unless the failure shows that it still works.
func (w *watchedConnection) noteFailure(err error) {
	isSound := refusalIn(err) != nil || errors.Is(err, context.Canceled)
	if answer, ok := errors.AsType[*httpError](err); ok {
		isSound = answer.keepsSession()
	}
	if !isSound {
		w.lost.Store(true)
	}
}
