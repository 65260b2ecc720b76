package chat

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const versionHeader = "Mcp-Protocol-Version"

func connectRemote(ctx context.Context, server Server, client *mcp.Client) (mcp.Connection, error) {
	r := &remote{headers: server.Headers}
	client.AddSendingMiddleware(r.noteVersion)
	transport := &mcp.StreamableClientTransport{
		Endpoint:             strings.TrimSpace(server.URL),
		HTTPClient:           &http.Client{Transport: r, CheckRedirect: stayOnOrigin},
		MaxRetries:           2, // of reading a response that broke off, never of its request
		DisableStandaloneSSE: true,
	}
	return transport.Connect(ctx)
}

// remote sends the HTTP requests of one connection.
type remote struct {
	headers map[string]string
	version atomic.Pointer[string]
}

// noteVersion learns what the handshake agreed. The SDK would tell its transport, but cannot through a [wire].
func (r *remote) noteVersion(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if greeting, ok := result.(*mcp.InitializeResult); ok && err == nil {
			r.version.Store(&greeting.ProtocolVersion)
		}
		return result, err
	}
}

func (r *remote) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	if request.Method == http.MethodDelete {
		// This is the farewell. Its body is never read, and it must not hold up a shutdown.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*grace)
		defer cancel()
	}
	request = request.Clone(ctx)
	if version := r.version.Load(); version != nil {
		request.Header.Set(versionHeader, *version)
	}
	for name, value := range r.headers {
		request.Header.Set(name, value)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxBodyBytes)
	}
	return response, err
}
