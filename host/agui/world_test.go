package agui_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

func TestMain(m *testing.M) {
	// The fuzzing engine leaves its signal handler behind.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/signal.NotifyContext.func1"))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in %.2000q", part, text)
		}
	}
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

func onDisk(t *testing.T) eventlog.Store { return must(disk.New(t.TempDir(), disk.Options{})) }
func inMemory() eventlog.Store           { return ring.New(64 << 20) }

// shop is the model and the tools of every host of a test. The first word of a prompt says what the model does.
type shop struct {
	release chan struct{} // closing it lets "slow" and the tool "wait" go on

	mu      sync.Mutex
	steps   int
	effects []string // the arguments of each call that ran
}

func newShop() *shop { return &shop{release: make(chan struct{})} }

func (s *shop) New(context.Context, host.Binding) (host.Runner, error) { return s, nil }

func (s *shop) counts() (steps int, effects []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steps, slices.Clone(s.effects)
}

func (s *shop) awaitRelease(ctx context.Context) error {
	select {
	case <-s.release:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *shop) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	s.mu.Lock()
	s.steps++
	s.mu.Unlock()
	history := must(step.Context(ctx))
	last := history[len(history)-1]
	reply := host.Reply{Usage: &event.Usage{Input: 10, Output: 2}}
	if len(last.Results) > 0 {
		step.Say("The result: ")
		step.Say(last.Results[len(last.Results)-1].Output)
		return reply, nil
	}
	switch verb, _, _ := strings.Cut(last.Text, " "); verb {
	case "refund":
		step.Think("A refund ")
		step.Think("is due.")
		step.Say("One moment.")
		reply.Calls = []event.Call{{Tool: "look", Args: "{}", Gate: event.Exempt}, {Tool: "refund", Args: `{"cents":900}`}}
	case "wait":
		reply.Calls = []event.Call{{Tool: "wait", Args: "{}", Gate: event.Exempt}}
	case "ask":
		reply.Calls = []event.Call{{Tool: "ask", Questions: []event.Question{{Text: "Which colour?", Options: []string{"red", "blue"}}}}}
	case "survey":
		reply.Calls = []event.Call{{Tool: "ask", Questions: []event.Question{{Text: "Name?"}, {Text: "Colours?", Options: []string{"red", "blue"}, Multiple: true}}}}
	case "slow":
		step.Say("first hälf, ")
		if err := s.awaitRelease(ctx); err != nil {
			return reply, err
		}
		step.Say("second half")
	case "retry":
		step.Say("broken")
		step.Retry(event.RetryScheduled{Attempt: 1, MaxAttempts: 2, Reason: "the stream was cut"})
		step.Say("whole")
	case "fail":
		return reply, &event.TurnError{Kind: event.AuthRequired, Message: "the key was refused"}
	case "rethink":
		step.Think("a wrong idea")
		step.Retry(event.RetryScheduled{Attempt: 1, MaxAttempts: 2, Reason: "the stream was cut"})
		step.Say("whole")
	case "paint":
		for _, tool := range step.PageTools {
			reply.Calls = append(reply.Calls, event.Call{Tool: tool.Name, Args: "{}", ByClient: true})
		}
	case "sleep":
		reply.Calls = []event.Call{{Tool: "sleep", Args: "{}", Gate: event.Exempt}}
	case "recite":
		for _, message := range history {
			step.Say(fmt.Sprintf("[%s: %s]", message.Role, message.Text))
		}
	case "long":
		step.Say(strings.Repeat("word ", 200_000))
	default:
		step.Say(fmt.Sprintf("%d messages, %d images: %s", len(history), len(last.Images), last.Text))
	}
	return reply, nil
}

func (s *shop) Act(ctx context.Context, action host.Action) (string, error) {
	switch action.Tool {
	case "look":
		return "", nil
	case "sleep":
		return "", fold.Sleeping{For: time.Hour}
	case "wait":
		return "waited", s.awaitRelease(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.effects = append(s.effects, string(action.Args))
	return "refunded", nil
}

// byUserHeader takes the caller's name from a header.
func byUserHeader(r *http.Request) (host.Labels, error) {
	if r.Header.Get("X-User") == "" {
		return nil, errors.New("sign in first")
	}
	return host.Labels{"user": r.Header.Get("X-User")}, nil
}

// replica is a host behind the handler, and a client of it.
type replica struct {
	t      *testing.T
	host   *host.Host
	url    string
	client *http.Client
}

func newHost(t testing.TB, store eventlog.Store, s *shop) *host.Host {
	h := must(host.New(host.Config{Store: store, NewRunner: s.New, DrainTimeout: -1}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	return h
}

func serve(t *testing.T, store eventlog.Store, s *shop) *replica {
	return serveWith(t, newHost(t, store, s), agui.Config{})
}

func serveWith(t *testing.T, h *host.Host, cfg agui.Config) *replica {
	cfg.Labels = byUserHeader
	server := httptest.NewServer(must(agui.New(h, cfg)))
	t.Cleanup(server.Close)
	return &replica{t: t, host: h, url: server.URL, client: server.Client()}
}

// response is an answer whose body has yet to be read. It is closed with the test.
type response struct {
	status int
	header http.Header
	body   io.ReadCloser
}

// request sends a request as the user user-1. headers are pairs of a name and a value.
func (r *replica) request(method, path, body string, headers ...string) response {
	request := must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body)))
	request.Header.Set("X-User", "user-1")
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	answer := must(r.client.Do(request)) //nolint:bodyclose // The test's cleanup closes it.
	r.t.Cleanup(func() { _ = answer.Body.Close() })
	return response{status: answer.StatusCode, header: answer.Header, body: answer.Body}
}

func (r *replica) post(body string, headers ...string) response {
	return r.request(http.MethodPost, "/agui", body, headers...)
}

// run posts a run that must be accepted, and reads its stream to the end.
func (r *replica) run(body string, headers ...string) stream {
	r.t.Helper()
	answer := r.post(body, headers...)
	if answer.status != http.StatusOK {
		r.t.Fatalf("the run got %d: %s", answer.status, answer.text())
	}
	return slices.Collect(answer.events())
}

// refused checks that a response has a status, and an error that says something.
func (r *replica) refused(answer response, status int, says string) {
	r.t.Helper()
	var body struct{ Error string }
	text := answer.text()
	if err := json.Unmarshal([]byte(text), &body); err != nil || answer.status != status || !strings.Contains(body.Error, says) {
		r.t.Errorf("got %d %.300s, want %d with %q", answer.status, text, status, says)
	}
}

func (r *replica) thread() (described threadBody) {
	r.t.Helper()
	answer := r.request(http.MethodGet, "/agui/t", "")
	equal(r.t, answer.status, http.StatusOK)
	equal(r.t, json.Unmarshal([]byte(answer.text()), &described), nil)
	return described
}

func (r *replica) sessions() []host.Summary {
	return must(r.host.Find(r.t.Context(), host.Query{})).Sessions
}

type threadBody struct {
	Running, Truncated bool
	Interrupts         []interruptBody
	Messages           []chatMessage
}

type interruptBody struct {
	ID, Reason, Message, ToolCallID, ExpiresAt string
	Metadata                                   struct{ Warning string }
	ResponseSchema                             struct{ Required []string }
}

type sseEvent struct {
	SSEID string `json:"-"`

	Type, ThreadID, RunID, Delta, Message, Code, Name string
	MessageID, ParentMessageID, ToolCallID            string
	ToolCallName, StepName                            string
	Content                                           *string
	Messages                                          []chatMessage
	Metadata                                          struct{ Status, WaitsFor, Due string }
	Usage                                             []struct{ InputTokens int }
	Outcome                                           struct {
		Type               string
		Interrupts         []interruptBody
		PendingToolCallIDs []string
	}
}

func (r response) text() string { return string(must(io.ReadAll(r.body))) }

func (r response) events() iter.Seq[sseEvent] {
	return func(yield func(sseEvent) bool) {
		lines := bufio.NewScanner(r.body)
		lines.Buffer(nil, 10<<20)
		var e sseEvent
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
			case "id":
				e.SSEID = value
			case "data":
				if err := json.Unmarshal([]byte(value), &e); err != nil {
					panic(err)
				}
				if !yield(e) {
					return
				}
				e = sseEvent{}
			}
		}
	}
}

// through reads up to the first event of a type, and hangs up.
func (r response) through(eventType string) (read stream) {
	defer func() { _ = r.body.Close() }()
	for e := range r.events() {
		read = append(read, e)
		if e.Type == eventType {
			break
		}
	}
	return read
}

type stream []sseEvent

func (s stream) last() sseEvent { return s[len(s)-1] }

func (s stream) interrupt() interruptBody { return s.last().Outcome.Interrupts[0] }

func (s stream) text() (text string) {
	for _, e := range s {
		if e.Type == "TEXT_MESSAGE_CONTENT" {
			text += e.Delta
		}
	}
	return text
}

// joined returns the stream with no ids and with neighbouring pieces of text joined, which is what every replay must agree on.
func (s stream) joined() (joined stream) {
	for _, e := range s {
		e.SSEID = ""
		if n := len(joined) - 1; n >= 0 && strings.HasSuffix(e.Type, "_CONTENT") && joined[n].Type == e.Type {
			joined[n].Delta += e.Delta
			continue
		}
		joined = append(joined, e)
	}
	return joined
}

// byMessage sorts the events by their message, since a replay may interleave two open messages in another way.
func (s stream) byMessage() stream {
	sorted := slices.Clone(s)
	slices.SortStableFunc(sorted, func(a, b sseEvent) int { return strings.Compare(a.MessageID, b.MessageID) })
	return sorted.joined()
}

// withoutSnapshots leaves out the events that restate the history, which a rejoin need not repeat.
func (s stream) withoutSnapshots() stream {
	return slices.DeleteFunc(slices.Clone(s), func(e sseEvent) bool { return e.Type == "MESSAGES_SNAPSHOT" })
}

func (s stream) count(eventType string) (count int) {
	for _, e := range s {
		if e.Type == eventType {
			count++
		}
	}
	return count
}

func (s stream) types() (types []string) {
	for _, e := range s.joined() {
		types = append(types, e.Type)
	}
	return types
}

// prompt returns a run of the thread "t", from a client that sends only its newest message.
func prompt(runID, text string) string {
	return fmt.Sprintf(`{"threadId":"t","runId":%q,"messages":[{"id":%q,"role":"user","content":%s}]}`, runID, "m-"+runID, asJSON(text))
}

// resume returns a run of the thread "t" that resolves an interrupt, or with no payload abandons it.
func resume(runID string, open interruptBody, payload string) string {
	entry := fmt.Sprintf(`{"interruptId":%q,"status":"cancelled"}`, open.ID)
	if payload != "" {
		entry = fmt.Sprintf(`{"interruptId":%q,"status":"resolved","payload":%s}`, open.ID, payload)
	}
	return fmt.Sprintf(`{"threadId":"t","runId":%q,"messages":[],"resume":[%s]}`, runID, entry)
}
