package mcp

import (
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// sseConnection is a session over the older HTTP transport, which has all responses on one GET stream.
type sseConnection struct {
	sdk.Connection
	endStream context.CancelFunc
}

func connectSSE(ctx context.Context, server Server) (sdk.Connection, error) {
	transport, err := newHTTPTransport(server)
	if err != nil {
		return nil, err
	}
	// The stream lasts as long as the context that opens it, so ctx may end it only while it is being opened.
	streamCtx, endStream := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, endStream)()
	inner, err := (&sdk.SSEClientTransport{
		Endpoint:     transport.endpoint.String(),
		HTTPClient:   transport.client(),
		MaxEventSize: maxMessageBytes,
	}).Connect(streamCtx)
	if err != nil {
		endStream()
		return nil, err
	}
	return &sseConnection{inner, endStream}, nil
}

// Read skips the events that are not messages, such as keep-alives.
func (c *sseConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := c.Connection.Read(ctx)
		if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil {
			return message, err
		}
	}
}

func (c *sseConnection) Close() error {
	c.endStream()
	return c.Connection.Close()
}
