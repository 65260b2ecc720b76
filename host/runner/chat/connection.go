package chat

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// handshakeVersion is the last protocol version that opens with "initialize".
// Later ones open with a probe, which an older server may ignore or die of.
const handshakeVersion = "2025-11-25"

// connection is one run of a child, or one session with a remote server.
type connection struct {
	session *mcp.ClientSession
	wire    *wire
	lost    atomic.Bool // it will carry no more calls
	listed  atomic.Bool // its tools were listed, and it has announced no change since
}

// dial starts or contacts a server, and greets it.
func dial(ctx context.Context, server Server, workspace, version string) (*connection, error) {
	conn, err := dialAt(ctx, handshakeVersion, server, workspace, version)
	if refused, ok := errors.AsType[*jsonrpc.Error](err); ok &&
		(refused.Code == jsonrpc.CodeMethodNotFound || refused.Code == mcp.CodeUnsupportedProtocolVersion) {
		return dialAt(ctx, "", server, workspace, version) // the SDK's latest
	}
	return conn, err
}

func dialAt(ctx context.Context, protocol string, server Server, workspace, version string) (*connection, error) {
	c := new(connection)
	client := mcp.NewClient(&mcp.Implementation{Name: "refold", Version: version}, &mcp.ClientOptions{
		// No roots: servers take them in place of the folders that their arguments allow.
		Capabilities:           &mcp.ClientCapabilities{},
		MultiRoundTrip:         &mcp.MultiRoundTripOptions{Disabled: true}, // it would repeat calls
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { c.listed.Store(false) },
	})
	var inner mcp.Connection
	var err error
	if server.URL != "" {
		inner, err = connectRemote(ctx, server, client)
	} else {
		inner, err = startChild(ctx, server, workspace)
	}
	if err != nil {
		return nil, err
	}
	c.wire = &wire{Connection: inner, lost: &c.lost}
	defer context.AfterFunc(ctx, func() { _ = c.wire.Close() })()
	if c.session, err = client.Connect(ctx, c.wire, &mcp.ClientSessionOptions{ProtocolVersion: protocol}); err != nil {
		_ = c.wire.Close()
		return nil, err
	}
	return c, nil
}

// close cuts the wire first, because the SDK's Close waits for calls to end. How a server takes its leave is of no interest.
func (c *connection) close() {
	_ = c.wire.Close()
	_ = c.session.Close()
}

// wire sits between the SDK and its transport. It notices a loss, and keeps
// responses as they were sent: the SDK would round their numbers to float64.
type wire struct {
	mcp.Connection
	lost    *atomic.Bool
	waiting sync.Map // of *rawResponse, by jsonrpc.ID
}

type (
	rawResponse    = atomic.Pointer[jsonrpc.Response]
	rawResponseKey struct{}
)

// withRawResponse returns a context for one request, and the place where its response will be.
func withRawResponse(ctx context.Context) (context.Context, *rawResponse) {
	raw := new(rawResponse)
	return context.WithValue(ctx, rawResponseKey{}, raw), raw
}

// Connect makes the wire its own [mcp.Transport].
func (w *wire) Connect(context.Context) (mcp.Connection, error) { return w, nil }

func (w *wire) Write(ctx context.Context, message jsonrpc.Message) error {
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
		if raw := ctx.Value(rawResponseKey{}); raw != nil {
			w.waiting.Store(request.ID, raw)
		}
	}
	return w.Connection.Write(ctx, message)
}

func (w *wire) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := w.Connection.Read(ctx)
	if err != nil {
		w.lost.Store(true)
	}
	if response, ok := message.(*jsonrpc.Response); ok {
		if raw, ok := w.waiting.LoadAndDelete(response.ID); ok {
			raw.(*rawResponse).Store(response)
		}
	}
	return message, err
}

func (w *wire) Close() error {
	w.lost.Store(true)
	return w.Connection.Close()
}
