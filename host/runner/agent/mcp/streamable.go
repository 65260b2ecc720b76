package mcp

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tmaxmax/go-sse"
)

const (
	minListenDelay = 250 * time.Millisecond
	maxListenDelay = 30 * time.Second
)

// notStreamableError is a refusal of the handshake by which a server shows that it may speak the older SSE transport.
type notStreamableError struct{ error }

func (e *notStreamableError) Unwrap() error { return e.error }

// streamableConnection adds the server's GET stream, on which it announces changes, to the SDK's connection.
// The SDK cannot open that stream through a [watchedConnection], and would fail calls under way whenever it broke.
type streamableConnection struct {
	sdk.Connection
	transport    *httpTransport
	toolsChanged func()

	messages chan jsonrpc.Message
	lifetime context.Context // ends with the cause that Read reports
	end      context.CancelCauseFunc
	readers  sync.WaitGroup
}

func connectStreamable(ctx context.Context, server Server, client *sdk.Client, toolsChanged func()) (sdk.Connection, error) {
	transport, err := newHTTPTransport(server)
	if err != nil {
		return nil, err
	}
	inner, err := (&sdk.StreamableClientTransport{
		Endpoint:             transport.endpoint.String(),
		HTTPClient:           transport.client(),
		MaxRetries:           2, // of reading a response that broke off, never of its request
		MaxEventSize:         maxMessageBytes,
		DisableStandaloneSSE: true,
	}).Connect(ctx)
	if err != nil {
		return nil, err
	}
	c := &streamableConnection{Connection: inner, transport: transport, toolsChanged: toolsChanged, messages: make(chan jsonrpc.Message)}
	c.lifetime, c.end = context.WithCancelCause(context.Background())
	handshakeDone := make(chan struct{})
	client.AddSendingMiddleware(c.followHandshake(handshakeDone))
	c.readers.Go(c.forwardResponses)
	c.readers.Go(func() { c.listen(handshakeDone) })
	return c, nil
}

// followHandshake notes the agreed protocol version, and closes done when the handshake is complete.
func (c *streamableConnection) followHandshake(done chan<- struct{}) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			result, err := next(ctx, method, request)
			if err != nil && method == "initialize" {
				switch c.transport.lastStatus.Load() {
				case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed:
					return nil, &notStreamableError{err}
				}
			}
			if err != nil {
				return nil, err
			}
			if greeting, ok := result.(*sdk.InitializeResult); ok {
				c.transport.protocolVersion.Store(&greeting.ProtocolVersion)
			}
			if method == "notifications/initialized" {
				close(done)
			}
			return result, nil
		}
	}
}

func (c *streamableConnection) forwardResponses() {
	for {
		message, err := c.Connection.Read(c.lifetime)
		if err != nil {
			c.end(err)
			return
		}
		c.deliver(message)
	}
}

func (c *streamableConnection) deliver(message jsonrpc.Message) {
	select {
	case c.messages <- message:
	case <-c.lifetime.Done():
	}
}

// listen keeps the GET stream open, from the end of the handshake until the server refuses it.
func (c *streamableConnection) listen(handshakeDone <-chan struct{}) {
	select {
	case <-handshakeDone:
	case <-c.lifetime.Done():
		return
	}
	for delay := minListenDelay; ; delay = min(2*delay, maxListenDelay) {
		began := time.Now()
		refused := c.readStream()
		if refused {
			return
		}
		if time.Since(began) > maxListenDelay {
			delay = minListenDelay
		}
		select {
		case <-time.After(delay):
		case <-c.lifetime.Done():
			return
		}
	}
}

// readStream opens the GET stream and delivers its messages until it ends.
func (c *streamableConnection) readStream() (refused bool) {
	request, err := http.NewRequestWithContext(c.lifetime, http.MethodGet, c.transport.endpoint.String(), nil)
	if err != nil {
		return true
	}
	request.Header.Set("Accept", "text/event-stream")
	if id := c.SessionID(); id != "" {
		request.Header.Set(sessionHeader, id)
	}
	response, err := c.transport.client().Do(request)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	// A conflict means that the server has not yet noticed the end of the previous stream.
	if status := response.StatusCode; status >= http.StatusInternalServerError || status == http.StatusConflict || status == http.StatusTooManyRequests {
		return false
	}
	if response.StatusCode != http.StatusOK || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return true
	}

	// An announcement is lost if it is made while no stream is open, so the tools are listed again after each gap.
	c.toolsChanged()
	defer c.toolsChanged()
	for event, err := range sse.Read(response.Body, &sse.ReadConfig{MaxEventSize: maxMessageBytes}) {
		if err != nil {
			break
		}
		if message, err := jsonrpc.DecodeMessage([]byte(event.Data)); err == nil {
			c.deliver(message)
		}
	}
	return false
}

func (c *streamableConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.messages:
		return message, nil
	case <-c.lifetime.Done():
		return nil, context.Cause(c.lifetime)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *streamableConnection) Close() error {
	c.end(io.EOF)
	c.readers.Wait()
	return c.Connection.Close()
}
