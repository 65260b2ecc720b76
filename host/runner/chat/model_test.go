package chat_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"testing"
)

// request is what the model was sent.
type request struct {
	Model    string
	Messages []message
	Tools    []struct {
		Function struct {
			Name       string
			Parameters json.RawMessage
		}
	}
	body   string
	header http.Header
	query  string
}

type message struct {
	Role    string
	Content any
	CallID  string `json:"tool_call_id"`
	Calls   []struct {
		ID       string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

func (r request) toolNames() (names []string) {
	for _, tool := range r.Tools {
		names = append(names, tool.Function.Name)
	}
	return names
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// check holds a request to the rules of the strictest APIs.
func (r request) check() error {
	seen := map[string]bool{}
	for _, name := range r.toolNames() {
		if !validName.MatchString(name) || seen[name] {
			return fmt.Errorf("bad or repeated tool name %q", name)
		}
		seen[name] = true
	}
	clear(seen)
	var owed []string
	for i, m := range r.Messages {
		switch {
		case m.Content == nil && len(m.Calls) == 0, (m.Role == "system") != (i == 0):
			return fmt.Errorf("message %d is empty or misplaced", i)
		case (m.Role == "tool") != (len(owed) > 0), m.Role == "tool" && m.CallID != owed[0]:
			return fmt.Errorf("message %d is not the result that was due", i)
		case m.Role == "tool":
			owed = owed[1:]
		}
		for _, call := range m.Calls {
			var args map[string]any
			if call.ID == "" || seen[call.ID] || !validName.MatchString(call.Function.Name) || json.Unmarshal([]byte(call.Function.Arguments), &args) != nil {
				return fmt.Errorf("bad call %+v", call)
			}
			seen[call.ID], owed = true, append(owed, call.ID)
		}
	}
	if len(owed) > 0 {
		return fmt.Errorf("calls %v have no result", owed)
	}
	return nil
}

// model is an endpoint that plays one handler for each request, and then says "done".
type model struct {
	*httptest.Server
	mu       sync.Mutex
	script   []http.HandlerFunc
	requests []request
}

func newModel(t *testing.T, script ...http.HandlerFunc) *model {
	m := &model{script: script}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		got := request{body: string(body), header: r.Header, query: r.URL.RawQuery}
		if r.Method == http.MethodPost {
			if err := json.Unmarshal(body, &got); err != nil || r.URL.Path != "/v1/chat/completions" {
				t.Errorf("bad request to %s: %v", r.URL.Path, err)
			} else if err := got.check(); err != nil {
				t.Errorf("invalid request: %v\n%s", err, body)
			}
		}
		next := says("done")
		m.mu.Lock()
		m.requests = append(m.requests, got)
		if len(m.script) > 0 {
			next, m.script = m.script[0], m.script[1:]
		}
		m.mu.Unlock()
		next(w, r)
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *model) seen() []request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests
}

func (m *model) last() request { return m.seen()[len(m.seen())-1] }

const (
	stop  = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`
	usage = `{"choices":[],"usage":{"prompt_tokens":11,"completion_tokens":7,` +
		`"prompt_tokens_details":{"cached_tokens":5},"completion_tokens_details":{"reasoning_tokens":3}}}`
)

func quoted(text string) string { return string(must(json.Marshal(text))) }
func delta(body string) string  { return `{"choices":[{"delta":` + body + `}]}` }
func text(words string) string  { return delta(`{"content":` + quoted(words) + `}`) }

func streams(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, e := range events {
			_, _ = fmt.Fprintf(w, "data: %s\n\n", e)
		}
		w.(http.Flusher).Flush()
	}
}

func says(words string) http.HandlerFunc { return streams(text(words), stop, usage, "[DONE]") }

// calls takes pairs of a tool and its arguments. Like many servers, it numbers each reply's calls from 0.
func calls(pairs ...string) http.HandlerFunc {
	var events []string
	for i := range len(pairs) / 2 {
		events = append(events, delta(fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":"call_%[1]d","function":{"name":%s,"arguments":%s}}]}`,
			i, quoted(pairs[2*i]), quoted(pairs[2*i+1]))))
	}
	return streams(append(events, `{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}`, "[DONE]")...)
}

// answers takes pairs of a header and its value.
func answers(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hangsAfter(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		streams(events...)(w, r)
		<-r.Context().Done()
	}
}

func dropsAfter(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		streams(events...)(w, r)
		panic(http.ErrAbortHandler)
	}
}
