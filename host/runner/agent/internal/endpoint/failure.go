package endpoint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// maxErrorDepth bounds how many wrappers are taken off an error.
const maxErrorDepth = 8

// serverFailure is what a server said about a failure. It is not redacted, and never leaves this package.
type serverFailure struct {
	// status is the HTTP status. For an error inside a stream it is the status
	// that came too late to send, or zero if the error names none.
	status      int
	inStream    bool
	retryAfter  time.Duration // from a header, or else from the error's details
	shouldRetry string        // the header X-Should-Retry: "true", "false" or empty

	message string
	labels  []string // the error's codes, types and parameters
	window  int64    // llama.cpp's n_ctx
}

func (*serverFailure) Error() string { return "the model endpoint reported a failure" }

// text returns all that the server said, for matching.
func (r *serverFailure) text() string { return r.message + " " + strings.Join(r.labels, " ") }

func httpFailure(response *http.Response, body []byte) *serverFailure {
	r := &serverFailure{status: response.StatusCode, retryAfter: headerDelay(response.Header, time.Now())}
	r.shouldRetry = response.Header.Get("X-Should-Retry")
	r.message = r.unwrap(body, maxErrorDepth)
	return r
}

// eventFailure returns the error in an event of a stream, or nil if it holds none.
func eventFailure(event []byte) *serverFailure {
	if !bytes.Contains(event, []byte(`"error"`)) && !bytes.Contains(event, []byte(`"response.failed"`)) {
		return nil
	}
	var envelope struct {
		Type, Object string
		Error        *json.RawMessage // nil for "error": null too
		Response     struct{ Error json.RawMessage }
	}
	_ = json.Unmarshal(firstElement(event), &envelope) // what does not fit stays empty
	r := &serverFailure{inStream: true}
	switch {
	case envelope.Type == "response.failed":
		r.message = r.unwrap(envelope.Response.Error, maxErrorDepth)
	case envelope.Type == "error", envelope.Object == "error", envelope.Error != nil:
		r.message = r.unwrap(event, maxErrorDepth)
	default:
		return nil
	}
	return r
}

// firstElement takes off the array that Gemini puts around an error.
func firstElement(data []byte) []byte {
	var elements []json.RawMessage
	if json.Unmarshal(data, &elements) == nil && len(elements) > 0 {
		return elements[0]
	}
	return data
}

// unwrap finds the message in the shapes of error that servers send, and adds
// their labels to r. Data of any other shape is the message.
func (r *serverFailure) unwrap(data []byte, depth int) string {
	if depth == 0 || len(data) == 0 {
		return string(data)
	}
	data = firstElement(data)
	var text string
	if json.Unmarshal(data, &text) == nil {
		return r.unwrap([]byte(text), depth-1) // a gateway may pass on another server's JSON as text
	}
	var object struct {
		Error, Message, Detail, Code json.RawMessage
		Type, Param                  string
		Window                       int64                         `json:"n_ctx"`
		Details                      []struct{ RetryDelay string } // Gemini's RetryInfo
		Metadata                     struct{ Raw json.RawMessage }
	}
	_ = json.Unmarshal(data, &object) // what does not fit stays empty

	code := strings.Trim(string(object.Code), `"`)
	r.labels = append(r.labels, code, object.Type, object.Param)
	r.window = cmp.Or(r.window, object.Window)
	for _, detail := range object.Details {
		r.retryAfter = cmp.Or(r.retryAfter, durationOf(detail.RetryDelay))
	}
	if status, err := strconv.Atoi(code); err == nil && http.StatusText(status) != "" {
		r.status = cmp.Or(r.status, status)
	}

	inner := r.unwrap(object.Error, depth-1)
	message := cmp.Or(r.unwrap(object.Message, depth-1), inner, r.unwrap(object.Detail, depth-1), string(data))
	// OpenRouter says "Provider returned error", and puts the cause here.
	if cause := r.unwrap(object.Metadata.Raw, depth-1); cause != "" {
		message += ": " + cause
	}
	return message
}
