package agent_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %.200q in %.2000q", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%.200q is in %.2000q", part, text)
		}
	}
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }

// strictModel records its requests, and fails the test on one that breaks a promise of [agent.Request].
type strictModel struct {
	agent.Model
	t *testing.T

	mu       sync.Mutex
	requests []*agent.Request
}

func (m *strictModel) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	if err := checkMessages(request.Messages); err != nil {
		m.t.Errorf("%v: %.2000s", err, asJSON(request.Messages))
	}
	m.mu.Lock()
	m.requests = append(m.requests, request)
	m.mu.Unlock()
	return m.Model.Generate(ctx, request, stream)
}

func (m *strictModel) ContextWindow(ctx context.Context, model string) int64 {
	if reporter, ok := m.Model.(agent.WindowReporter); ok {
		return reporter.ContextWindow(ctx, model)
	}
	return 0
}

var usableName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// checkMessages applies the rule of strict chat templates: calls and results aside, the user and the model take turns.
func checkMessages(messages []event.Message) error {
	next := event.User
	for i, message := range messages {
		if message.Role != next {
			return fmt.Errorf("message %d is the %s's, out of turn", i, message.Role)
		}
		if strings.TrimSpace(message.Text) == "" && len(message.Images)+len(message.Results) == 0 {
			return fmt.Errorf("message %d is empty", i)
		}
		for _, result := range message.Results {
			var args map[string]any
			err := json.Unmarshal([]byte(result.Call.Args), &args)
			if err != nil || args == nil || result.Output == "" || !usableName.MatchString(result.Call.Tool) {
				return fmt.Errorf("message %d has a malformed call", i)
			}
		}
		next = event.Assistant
		if message.Role == event.Assistant && len(message.Results) == 0 {
			next = event.User
		}
	}
	if next != event.Assistant {
		return errors.New("it is not the model's turn")
	}
	return nil
}

// inOrder returns a model that gives one reply to each attempt, and then says "done".
func inOrder(replies ...agenttest.Reply) agenttest.Model {
	var mu sync.Mutex
	return func(agenttest.Conversation) agenttest.Reply {
		mu.Lock()
		defer mu.Unlock()
		if len(replies) == 0 {
			return agenttest.Say("done")
		}
		reply := replies[0]
		replies = replies[1:]
		return reply
	}
}

// modelFunc is a model that a test writes in full.
type modelFunc struct {
	info     agent.ModelInfo
	generate func(context.Context, *agent.Request, agent.Stream) (agent.Response, error)
}

func (m modelFunc) Info() agent.ModelInfo { return m.info }

func (m modelFunc) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	return m.generate(ctx, request, stream)
}

// world is a real host with one session, whose mode defaults to allowAll.
type world struct {
	*host.Session
	t     *testing.T
	model *strictModel
}

func open(t *testing.T, a agent.Agent) *world { return openWith(t, a, host.StartOptions{}) }

func openWith(t *testing.T, a agent.Agent, start host.StartOptions) *world {
	model := &strictModel{Model: a.Model, t: t}
	if _, lists := a.Model.(agent.ModelLister); !lists { // A fallback lists models, and cannot be wrapped.
		a.Model = model
	}
	policy := host.Policy{Mode: cmp.Or(start.Mode, event.AllowAll)}
	h := must(host.New(host.Config{Store: ring.New(256 << 20), NewRunner: a.New, Approval: policy}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	return &world{Session: must(h.Start(t.Context(), start)), t: t, model: model}
}

func pinned(config host.RlmSessionConfig) host.StartOptions {
	return host.StartOptions{OpenOptions: host.OpenOptions{Plugins: config.Options()}}
}

func (w *world) do(command host.Command) host.ID {
	return must(w.Submit(w.t.Context(), host.NewID(), command)).Subject
}

func (w *world) begin(prompt string) host.ID {
	return w.do(host.StartTurn{Input: host.Input{Text: prompt}})
}

func (w *world) end(turn host.ID) host.TurnResult { return must(w.Await(w.t.Context(), turn)) }

// completes runs a turn that must succeed, and returns its answer.
func (w *world) completes(prompt string) string {
	w.t.Helper()
	result := w.end(w.begin(prompt))
	if result.Terminal != event.Completed {
		w.t.Fatalf("the turn ended %s: %v", result.Terminal, result.Error)
	}
	return result.Answer
}

// fails runs a turn that must fail, and returns why it did.
func (w *world) fails(prompt string) *event.TurnError {
	w.t.Helper()
	result := w.end(w.begin(prompt))
	if result.Terminal != event.Failed {
		w.t.Fatalf("the turn ended %s, with %.200q", result.Terminal, result.Answer)
	}
	return result.Error
}

// compact asks for a compaction, and returns its item.
func (w *world) compact() *event.ItemEnded {
	before := all[*event.ItemEnded](w)
	w.do(host.Compact{})
	return await(w, func(item *event.ItemEnded) bool {
		return item.Type == event.Compaction && !slices.ContainsFunc(before, func(old *event.ItemEnded) bool { return old.ID == item.ID })
	})
}

func (w *world) requests() []*agent.Request {
	w.model.mu.Lock()
	defer w.model.mu.Unlock()
	return slices.Clone(w.model.requests)
}

func (w *world) lastRequest() *agent.Request {
	requests := w.requests()
	return requests[len(requests)-1]
}

func toolNames(request *agent.Request) (names []string) {
	for _, tool := range request.Tools {
		names = append(names, tool.Name)
	}
	return names
}

// await returns the session's first event of type E that passes every test, waiting for it if need be.
func await[E event.Event](w *world, tests ...func(E) bool) E {
	for v, err := range w.Subscribe(w.t.Context(), host.Cursor{}) {
		e, ok := must(v, err).Fact.(E)
		if ok && !slices.ContainsFunc(tests, func(test func(E) bool) bool { return !test(e) }) {
			return e
		}
	}
	panic("the subscription ended")
}

func all[E event.Event](w *world) (found []E) {
	for record, err := range must(w.View(w.t.Context())).Records(w.t.Context(), 1) {
		if e, ok := must(record, err).Event.(E); ok {
			found = append(found, e)
		}
	}
	return found
}

// items returns "status: text" for each ended item of a type.
func (w *world) items(kind event.ItemType) (found []string) {
	for _, item := range all[*event.ItemEnded](w) {
		if item.Type == kind {
			found = append(found, string(item.Status)+": "+item.Text)
		}
	}
	return found
}

// log returns all of the session's events as text.
func (w *world) log() string { return asJSON(all[event.Event](w)) }
