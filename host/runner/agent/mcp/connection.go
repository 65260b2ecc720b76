package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// handshakeVersion is the last protocol version that opens with "initialize".
	// Later ones open with a probe, which an older server may ignore or die of.
	handshakeVersion = "2025-11-25"
	// latestVersion leaves the choice of a version to the SDK.
	latestVersion = ""

	maxMessageBytes = 16 << 20
)

// connection is one run of a server's program, or one session with an HTTP server.
type connection struct {
	session   *sdk.ClientSession
	transport *watchedConnection
	identity  string
	listing   atomic.Pointer[listing]
	users     sync.WaitGroup
}

// dial starts or contacts a server from [Server.inWorkspace], and greets it.
func dial(ctx context.Context, server Server, cfg *Config) (*connection, error) {
	conn, err := dialAt(ctx, handshakeVersion, server, cfg)
	_, mayBeOlder := errors.AsType[*notStreamableError](err)
	// Servers that have no handshake refuse it under many codes, or with a bare HTTP status.
	if mayBeNewer := mayBeOlder || refusalIn(err) != nil; mayBeNewer {
		if newer, newerErr := dialAt(ctx, latestVersion, server, cfg); newerErr == nil {
			return newer, nil
		}
	}
	if mayBeOlder {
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
		MultiRoundTrip:         &sdk.MultiRoundTripOptions{Disabled: true}, // it cannot tell what a failed round means for the call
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

// cancelsByHangingUp reports whether the only way to cancel a call is to close its HTTP response.
func (c *connection) cancelsByHangingUp() bool {
	_, isStreamable := c.transport.Connection.(*streamableConnection)
	return isStreamable && c.session.InitializeResult().ProtocolVersion > handshakeVersion
}
