// Package endpointtest has a model server on loopback, and a conversation to hold with it.
package endpointtest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
)

// Key is an API key that looks like a real one, and so must be redacted.
const Key = "made-up-Zq8-api-key"

// Request is what a [Server] was sent.
type Request struct {
	*http.Request
	Body string
}

// Server answers model calls with a handler, and other requests from its Routes.
type Server struct {
	URL string // ends in /v1

	mu      sync.Mutex
	routes  map[string]string
	calls   []Request
	lookups int
}

// NewServer starts a server that takes model calls at /v1/ and then path.
func NewServer(t testing.TB, path string, answer func(Request) http.HandlerFunc) *Server {
	s := &Server{routes: map[string]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		s.handlerFor(Request{r, string(body)}, path, answer)(w, r)
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL + "/v1"
	return s
}

func (s *Server) handlerFor(r Request, path string, answer func(Request) http.HandlerFunc) http.HandlerFunc {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Method == http.MethodGet {
		s.lookups++
		if document, known := s.routes[r.RequestURI]; known {
			return Answers(http.StatusOK, document)
		}
		return http.NotFound
	}
	s.calls = append(s.calls, r)
	switch {
	case r.URL.Path != "/v1/"+path:
		return http.NotFound
	case r.ContentLength < 0:
		return Answers(http.StatusLengthRequired, "")
	case r.Header.Get("Content-Type") != "application/json" || !json.Valid([]byte(r.Body)):
		return Refuses("the body is not JSON")
	}
	return answer(r)
}

// Route answers GET requests for uri with a document.
func (s *Server) Route(uri, document string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes[uri] = document
}

// Calls returns the model calls so far.
func (s *Server) Calls() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// Last returns the latest model call.
func (s *Server) Last() Request {
	calls := s.Calls()
	return calls[len(calls)-1]
}

// Lookups counts the GET requests so far.
func (s *Server) Lookups() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lookups
}

// Script answers each call with the next handler, and repeats the last.
func Script(handlers ...http.HandlerFunc) func(Request) http.HandlerFunc {
	return func(Request) http.HandlerFunc {
		next := handlers[0]
		if len(handlers) > 1 {
			handlers = handlers[1:]
		}
		return next
	}
}

// Answers sends a status and a body, with headers that are given as pairs of a name and a value.
func Answers(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// Refuses answers HTTP 400 with an error in the usual wrapper.
func Refuses(message string) http.HandlerFunc {
	return Answers(http.StatusBadRequest, `{"error":{"type":"invalid_request_error","message":`+JSON(message)+`}}`)
}

// Streams sends each event as its data.
func Streams(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			fmt.Fprintf(w, "data: %s\n\n", event)
		}
		_ = http.NewResponseController(w).Flush()
	}
}

// JSON encodes a value that can be encoded.
func JSON(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// AnySchema reports whether any object in a schema, at any depth, has a fault.
func AnySchema(schema any, hasFault func(map[string]any) bool) bool {
	var root any
	if err := json.Unmarshal([]byte(JSON(schema)), &root); err != nil {
		panic(err)
	}
	var search func(any) bool
	search = func(value any) bool {
		if object, ok := value.(map[string]any); ok {
			return hasFault(object) || slices.ContainsFunc(slices.Collect(maps.Values(object)), search)
		}
		list, _ := value.([]any)
		return slices.ContainsFunc(list, search)
	}
	return search(root)
}
