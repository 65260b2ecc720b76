package mcp

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/refold/refold/fold"
)

const (
	versionHeader = "Mcp-Protocol-Version"
	sessionHeader = "Mcp-Session-Id"

	// maxBodyBytes bounds the response to one request, and so the memory that a server can take.
	maxBodyBytes = fold.MaxTextBytes
	maxRedirects = 5
)

var errOtherOrigin = errors.New("it sent us to another scheme, host or port")

// httpTransport sends the HTTP requests of one connection.
type httpTransport struct {
	endpoint        *url.URL
	headers         map[string]string
	protocolVersion atomic.Pointer[string] // set by the handshake
	lastStatus      atomic.Int64
}

func newHTTPTransport(server Server) (*httpTransport, error) {
	endpoint, err := url.Parse(strings.TrimSpace(server.URL))
	return &httpTransport{endpoint: endpoint, headers: server.Headers}, err
}

func (t *httpTransport) client() *http.Client {
	return &http.Client{Transport: t, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}}
}

func (t *httpTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A redirect, or an SSE server's endpoint event, must not take the credentials elsewhere.
	if request.URL.Scheme != t.endpoint.Scheme || request.URL.Host != t.endpoint.Host {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errOtherOrigin
	}
	ctx := request.Context()
	if request.Method == http.MethodDelete {
		// A DELETE ends the session. Its response is never read, and it must not hold up a shutdown.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*gracePeriod)
		defer cancel()
	}
	request = request.Clone(ctx)
	if version := t.protocolVersion.Load(); version != nil {
		request.Header.Set(versionHeader, *version)
	}
	for name, value := range t.headers {
		request.Header.Set(name, value)
	}

	if request.Method != http.MethodPost {
		return http.DefaultTransport.RoundTrip(request) // an event stream's events are bounded one by one
	}
	return t.post(request)
}

func (t *httpTransport) post(request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		connected.Store(true)
		noteSending(request.Context())
	}}
	response, err := http.DefaultTransport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil && !connected.Load() {
		return nil, &notSentError{err}
	}
	if err != nil {
		return nil, err
	}
	t.lastStatus.Store(int64(response.StatusCode))
	response.Body = http.MaxBytesReader(nil, response.Body, maxBodyBytes)
	if x := exchangeIn(request.Context()); x != nil {
		return x.checkResponse(response)
	}
	return response, nil
}
