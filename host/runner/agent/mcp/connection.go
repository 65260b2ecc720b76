package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// handshakeVersion is the last protocol version that opens with "initialize".
	// Later ones open with a probe, which an older server may ignore or die of.
	handshakeVersion = "2025-11-25"
	// latestVersion leaves the choice of a version to the SDK.
	latestVersion = ""

	toolsChangedMethod = "notifications/tools/list_changed"
	maxMessageBytes    = 16 << 20
)

// connection is one run of a server's program, or one session with an HTTP server.
type connection struct {
	session       *sdk.ClientSession
	transport     *watchedConnection
	identity      string
	callsUnderWay sync.WaitGroup
}

// dial starts or contacts a server from [Server.inWorkspace], and greets it.
func dial(ctx context.Context, server Server, cfg *Config) (*connection, error) {
	conn, err := dialAt(ctx, handshakeVersion, server, cfg)
	if hasCode(err, jsonrpc.CodeMethodNotFound) || hasCode(err, sdk.CodeUnsupportedProtocolVersion) {
		return dialAt(ctx, latestVersion, server, cfg)
	}
	if _, ok := errors.AsType[*notStreamableError](err); ok {
		server.SSE = true
		if older, olderErr := dialAt(ctx, handshakeVersion, server, cfg); olderErr == nil {
			return older, nil
		}
	}
	return conn, err
}

func dialAt(ctx context.Context, protocolVersion string, server Server, cfg *Config) (*connection, error) {
	w := new(watchedConnection)
	toolsChanged := func() { w.toolsCurrent.Store(false) }
	client := sdk.NewClient(&sdk.Implementation{Name: "refold", Version: cfg.Version}, &sdk.ClientOptions{
		// No roots are offered, because servers take them in place of the folders that their arguments allow.
		Capabilities:           &sdk.ClientCapabilities{},
		MultiRoundTrip:         &sdk.MultiRoundTripOptions{Disabled: true}, // it would repeat calls
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { toolsChanged() },
	})
	var err error
	switch {
	case server.Command != "":
		w.Connection, err = startProgram(server, cfg.WithheldVariables)
	case server.SSE:
		w.Connection, err = connectSSE(ctx, server)
	default:
		w.Connection, err = connectStreamable(ctx, server, client, toolsChanged)
	}
	if err != nil {
		return nil, err
	}

	defer context.AfterFunc(ctx, func() { _ = w.Close() })()
	session, err := client.Connect(ctx, w, &sdk.ClientSessionOptions{ProtocolVersion: protocolVersion})
	if err != nil {
		_ = w.Close()
		return nil, w.withProcessOutput(err)
	}
	return &connection{session: session, transport: w, identity: server.identity()}, nil
}

// close ends the transport before the session, because the SDK's Close would otherwise wait for calls to end.
// It drops their errors, since the server is no longer wanted.
func (c *connection) close() {
	_ = c.transport.Close()
	_ = c.session.Close()
}

func hasCode(err error, code int64) bool {
	refusal, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && refusal.Code == code
}

// watchedConnection sits between the SDK and its transport. It notices a loss, and keeps
// responses as they were sent, since the SDK rounds their numbers to float64.
type watchedConnection struct {
	sdk.Connection
	lost         atomic.Bool // no further call should be sent
	toolsCurrent atomic.Bool // the tools were listed, and the server has announced no change since
	awaited      sync.Map    // from jsonrpc.ID to *rawResponse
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

// Connect lets the connection serve as its own [sdk.Transport].
func (w *watchedConnection) Connect(context.Context) (sdk.Connection, error) { return w, nil }

func (w *watchedConnection) Write(ctx context.Context, message jsonrpc.Message) error {
	request, isRequest := message.(*jsonrpc.Request)
	if raw := ctx.Value(rawResponseKey{}); raw != nil && isRequest && request.IsCall() {
		w.awaited.Store(request.ID, raw)
	}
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
		raw, wasAwaited := w.awaited.LoadAndDelete(m.ID)
		if wasAwaited {
			raw.(*rawResponse).Store(m)
		}
	case *jsonrpc.Request:
		// The SDK runs its handler beside the reader, which can be too late for the step after a call.
		if m.Method == toolsChangedMethod {
			w.toolsCurrent.Store(false)
		}
	}
	return message, nil
}

func (w *watchedConnection) Close() error {
	w.lost.Store(true)
	return w.Connection.Close()
}

// withProcessOutput adds to a failure the stderr and exit status of the server's process, if it has one.
func (w *watchedConnection) withProcessOutput(err error) error {
	program, ok := w.Connection.(*stdioConnection)
	if err == nil || !ok {
		return err
	}
	return program.explain(err)
}
