package inspect_test

import (
	"context"
	"errors"
	"html"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

var (
	north, south = host.Labels{"tenant": "north"}, host.Labels{"tenant": "south"}

	admin   = inspect.Viewer{Name: "admin", MayAct: true}
	clerk   = inspect.Viewer{Name: "clerk", Labels: north, MayAct: true}
	manager = inspect.Viewer{Name: "manager", Labels: north, MayAct: true}
	auditor = inspect.Viewer{Name: "auditor"}
)

type refund struct {
	Order string `json:"order"`
	Cents int    `json:"cents"`
}

const refundA1 = `refund {"order":"A1","cents":900}`

// world is a host whose model calls the tool that a prompt names, fails at the prompt "fail", and says any other back.
type world struct {
	*agenttest.Host
	t *testing.T

	mu      sync.Mutex
	refunds []refund
}

func obey(c agenttest.Conversation) agenttest.Reply {
	tool, args, isCall := strings.Cut(c.Prompt, " {")
	switch {
	case c.Prompt == "fail":
		return agenttest.Fail(agent.Permanent, "the model is retired")
	case !isCall:
		return agenttest.Say(c.Prompt)
	case c.Replies == 0:
		return agenttest.Call(tool, "{"+args)
	}
	return agenttest.Say("done")
}

func newWorld(t *testing.T, pool string) *world {
	w := &world{t: t}
	tools := []agent.Tool{
		agent.Func("refund", "Refunds an order.", func(_ context.Context, r refund) (string, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.refunds = append(w.refunds, r)
			return "refunded", nil
		}),
		agent.Func("dump", "Returns 10 MiB.", func(context.Context, struct{}) (string, error) { return strings.Repeat("0123456789", 1<<20), nil }, agent.ReadOnly),
	}
	clerk := agent.Agent{Model: agenttest.Model(obey), Instructions: "Obey.", Tools: tools}
	boss := clerk
	boss.Tools = append([]agent.Tool{agent.Child("delegate", "Has a clerk do it.", clerk)}, tools...)
	w.Host = agenttest.NewHost(t, host.Config{NewRunner: boss.New, Pool: pool, Approval: host.Policy{Allow: []string{"dump", "delegate"}}, Logger: slog.New(slog.DiscardHandler)})
	return w
}

func (w *world) paid() []refund {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.refunds
}

// chat returns a new session, once each prompt has been answered.
func (w *world) chat(labels host.Labels, prompts ...string) (session, lastTurn host.ID) {
	session = w.NewSession(labels)
	for _, prompt := range prompts {
		lastTurn = w.Prompt(session, prompt)
		w.Result(session, lastTurn)
	}
	return session, lastTurn
}

// park returns a new session whose turn waits for a person, and the id of its request.
func (w *world) park(labels host.Labels, prompt string) (session, turn, request host.ID) {
	session = w.NewSession(labels)
	turn = w.Prompt(session, prompt)
	pending := w.Pending(session)
	if pending.Prompt != nil {
		return session, turn, pending.Prompt.Prompt
	}
	return session, turn, pending.Approval.Approval
}

// loseRefund returns a new session in which a host died during a refund.
func (w *world) loseRefund(labels host.Labels) (session, call host.ID) {
	session, turn, approval := w.park(labels, refundA1)
	w.CrashAt(agenttest.AfterTool("refund"))
	_, _ = w.Submit(w.t.Context(), session, host.NewID(), host.DecideApproval{Approval: approval, Choice: host.AllowOnce}) // The crash may come first.
	w.AwaitCrash()
	w.Restart()
	w.Result(session, turn)
	return session, w.Calls(session)[0].ID
}

func (w *world) view(session host.ID) *host.View {
	view, err := w.View(w.t.Context(), session)
	if err != nil {
		w.t.Fatal(err)
	}
	return view
}

// browser sends one viewer's requests to an inspector that is mounted under a prefix.
type browser struct {
	t       *testing.T
	handler http.Handler
}

func (w *world) as(viewer inspect.Viewer) browser { return browse(w.t, w.Host.Host, viewer) }

func browse(t *testing.T, h *host.Host, viewer inspect.Viewer) browser {
	inspector, err := inspect.New(h, inspect.Config{Logger: slog.New(slog.DiscardHandler), Viewer: func(*http.Request) (inspect.Viewer, error) {
		if viewer.Name == "" {
			return viewer, errors.New("sign in first")
		}
		return viewer, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	return browser{t, http.StripPrefix("/ops/inspect", inspector)}
}

type response struct {
	*httptest.ResponseRecorder
	t *testing.T
}

func (b browser) send(r *http.Request) response {
	recorder := httptest.NewRecorder()
	b.handler.ServeHTTP(recorder, r)
	return response{recorder, b.t}
}

func (b browser) get(path string) response {
	return b.send(httptest.NewRequestWithContext(b.t.Context(), "GET", "/ops/inspect/"+strings.TrimPrefix(path, "./"), nil))
}

func form(session host.ID, action string, subject host.ID, fields ...string) *http.Request {
	values := url.Values{"subject": {subject.String()}}
	for i := 0; i < len(fields); i += 2 {
		values.Add(fields[i], fields[i+1])
	}
	r := httptest.NewRequest("POST", "/ops/inspect/"+at(session, "/"+action), strings.NewReader(values.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func (b browser) post(session host.ID, action string, subject host.ID, fields ...string) response {
	return b.send(form(session, action, subject, fields...))
}

func at(session host.ID, rest string) string { return "sessions/" + session.String() + rest }

// is checks the status, and that the body has each of the texts.
func (r response) is(status int, texts ...string) response {
	r.t.Helper()
	if r.Code != status {
		r.t.Fatalf("the status is %d, not %d: %.3000s", r.Code, status, r.Body)
	}
	for _, text := range texts {
		if !strings.Contains(r.Body.String(), text) {
			r.t.Fatalf("the page lacks %q: %.9000s", text, r.Body)
		}
	}
	return r
}

func (r response) lacks(texts ...string) response {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.Body.String(), text) {
			r.t.Fatalf("the page has %q: %.9000s", text, r.Body)
		}
	}
	return r
}

// all returns the first group of each match of a pattern.
func (r response) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.Body.String(), -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

// link returns the address of the first link with a text, or "".
func (r response) link(text string) string {
	return append(r.all(`href="([^"]*)"[^>]*>`+regexp.QuoteMeta(text)+`<`), "")[0]
}
