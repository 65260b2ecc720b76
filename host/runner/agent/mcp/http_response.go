package mcp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tmaxmax/go-sse"
)

// httpError is an HTTP response that does not hold the answer to its request.
type httpError struct {
	status     int
	refusal    *jsonrpc.Error // nil if its body has none
	retryAfter string
	hadSession bool
}

func (e *httpError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("it answered %d %s", e.status, http.StatusText(e.status)))
	if e.status < http.StatusMultipleChoices {
		text = "it answered under another request's id"
	}
	if e.retryAfter != "" {
		text += fmt.Sprintf(" (Retry-After: %s)", e.retryAfter)
	}
	if e.refusal != nil {
		text += ": " + e.refusal.Message
	}
	return text
}

// Unwrap tells the SDK that only this request has failed, and not the connection.
func (e *httpError) Unwrap() error { return &jsonrpc.Error{Code: codeTransportFailed} }

// keepsSession reports whether the session is still good. Servers use all kinds of statuses for one that they have lost.
func (e *httpError) keepsSession() bool { return e.status == http.StatusTooManyRequests }

// isSessionExpired reports the 404 by which a server says that it has forgotten a session, and has not run the request.
func isSessionExpired(err error) bool {
	answer, ok := errors.AsType[*httpError](err)
	return ok && answer.status == http.StatusNotFound && answer.hadSession
}

// checkResponse keeps a response that lacks the exchange's answer from the SDK. That
// would wait on for the answer, or else fail the other calls on the connection too.
func (x *exchange) checkResponse(response *http.Response) (*http.Response, error) {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	isRefused := response.StatusCode >= http.StatusBadRequest
	isAnswer := response.StatusCode == http.StatusOK
	if isAnswer && mediaType == "text/event-stream" {
		response.Body = x.watchEvents(response.Body)
		return response, nil
	}
	if !isRefused && (!isAnswer || mediaType != "application/json") {
		return response, nil // a redirect, or the older transport's receipt
	}

	body, err := io.ReadAll(response.Body)
	_ = response.Body.Close()
	refusal, isMisaddressed := x.inspect(body)
	if isRefused || isMisaddressed {
		return nil, &httpError{
			status: response.StatusCode, refusal: refusal,
			retryAfter: response.Header.Get("Retry-After"), hadSession: response.Request.Header.Get(sessionHeader) != "",
		}
	}
	if err != nil {
		return nil, err
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

// inspect returns the error in a message, and whether the message answers some other request than the exchange's.
func (x *exchange) inspect(data []byte) (refusal *jsonrpc.Error, isMisaddressed bool) {
	var message struct {
		ID     any
		Result *struct{}
		Error  *jsonrpc.Error
	}
	if err := json.Unmarshal(data, &message); err != nil {
		return nil, false
	}
	id, _ := jsonrpc.MakeID(message.ID) // one that is malformed matches none
	isResponse := message.Result != nil || message.Error != nil
	return message.Error, isResponse && id != x.request.Load().ID
}

// watchEvents passes an event stream on, and aborts the exchange at an error under another id.
func (x *exchange) watchEvents(stream io.ReadCloser) io.ReadCloser {
	copied, copier := io.Pipe()
	go func() {
		for {
			if err := x.inspectEvents(copied); !errors.Is(err, bufio.ErrTooLong) {
				break
			}
		}
		_, _ = io.Copy(io.Discard, copied)
	}()
	return &copiedStream{io.TeeReader(stream, copier), stream, copier}
}

// inspectEvents stops inside an event that is too long to be an error, so a large result is not held twice.
func (x *exchange) inspectEvents(stream io.Reader) error {
	const maxErrorBytes = 64 << 10
	for event, err := range sse.Read(stream, &sse.ReadConfig{MaxEventSize: maxErrorBytes}) {
		if err != nil {
			return err
		}
		if refusal, isMisaddressed := x.inspect([]byte(event.Data)); isMisaddressed && refusal != nil {
			x.abort(&httpError{status: http.StatusOK, refusal: refusal})
		}
	}
	return nil
}

type copiedStream struct {
	io.Reader
	original, copier io.Closer
}

func (s *copiedStream) Close() error { return errors.Join(s.original.Close(), s.copier.Close()) }
