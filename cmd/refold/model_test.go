package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

// chatEndpoint is a chat server that says the same to every request.
type chatEndpoint struct {
	url string

	mu      sync.Mutex
	last    string      // the latest request
	header  http.Header // of that request
	refusal string      // if set, the body of an HTTP 400
}

func newChatEndpoint(t *testing.T) *chatEndpoint {
	e := &chatEndpoint{}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.last = string(must(io.ReadAll(r.Body)))
		e.header = r.Header
		if e.refusal != "" {
			http.Error(w, e.refusal, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"In short."},"finish_reason":"stop"}]}`+"\n\n")
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	e.url = server.URL + "/v1"
	return e
}

func (e *chatEndpoint) lastRequest() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.last
}

func (e *chatEndpoint) refuse(body string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refusal = body
}

// expectExit runs refold, which must exit with code and print words on one of its streams. It returns all that was printed.
func expectExit(t *testing.T, home string, code int, words string, args ...string) string {
	t.Helper()
	output, err := refold(t, home, args...).CombinedOutput()
	if exitCode(err) != code || !strings.Contains(string(output), words) {
		t.Fatalf("refold %q exited %d, want %d and %q:\n%s", args, exitCode(err), code, words, output)
	}
	return string(output)
}

func TestTheAPIFollowsTheHost(t *testing.T) {
	for url, want := range map[string]apiValue{
		"https://api.openai.com/v1":         responsesAPI,
		"https://EU.api.openai.com:443/v1":  responsesAPI,
		"https://api.anthropic.com":         anthropicAPI,
		"https://api.openai.com.example/v1": chatAPI,
		"http://localhost/api.openai.com":   chatAPI,
	} {
		if got := (endpointFlags{BaseURL: url}).api(); got != want {
			t.Errorf("%s gets %s, want %s", url, got, want)
		}
		if got := (endpointFlags{BaseURL: url, API: chatAPI}).api(); got != chatAPI {
			t.Errorf("%s gets %s, although chat was asked for", url, got)
		}
	}
}

func TestModelSettingsReachTheModel(t *testing.T) {
	home, e := t.TempDir(), newChatEndpoint(t)
	for _, saved := range []string{"Be\nbrief.\n", "\uFEFFBe\r\nbrief.\r\n", "\xff\xfeB\x00e\x00\n\x00b\x00r\x00i\x00e\x00f\x00.\x00"} {
		if err := os.WriteFile(filepath.Join(home, "rules.md"), []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		expectExit(t, home, 0, "In short.", "run", "--base-url", e.url, "--model", "m", "--effort", "High", "--instructions", "~/rules.md", "hello")
		if request := e.lastRequest(); !strings.Contains(request, `\n\nBe\nbrief.\n\nFormat`) || !strings.Contains(request, `"reasoning_effort":"high"`) {
			t.Errorf("with the instructions %q, the request was %s", saved, request)
		}
	}
}

func TestHeadersReachTheModelAndNoLog(t *testing.T) {
	const key = "made-up-Zq8-header-key"
	home, e := t.TempDir(), newChatEndpoint(t)
	run := []string{"run", "--base-url", e.url, "--model", "m", "--max-output-tokens", "77", "--header", "api-key: " + key, "--header", "X-Tags: a, b", "hello"}
	expectExit(t, home, 0, "In short.", run...)
	request := e.lastRequest()
	if e.header.Get("Api-Key") != key || e.header.Get("X-Tags") != "a, b" || !strings.Contains(request, `"max_tokens":77`) {
		t.Errorf("the model got %v and %s", e.header, request)
	}

	e.refuse("no such key: " + key)
	printed := expectExit(t, home, exitFailure, "no such key: [redacted]", run...)
	for _, malformed := range []string{key, "api key: " + key, "api-key:"} {
		printed += expectExit(t, home, exitConfig, "--header", "run", "--base-url", e.url, "--header", malformed, "hello")
	}
	if strings.Contains(printed, key) {
		t.Errorf("the key was printed:\n%s", printed)
	}
}

func TestHeadersOnSeveralLines(t *testing.T) {
	header, err := parseHeaders([]string{"a: 1\r\n\r\nB:x:y\r\n", "A: 2"})
	if got := fmt.Sprint(header); err != nil || got != "map[A:[1 2] B:[x:y]]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestRunFailsAtOnceWhereNothingAnswers(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	printed := expectExit(t, t.TempDir(), exitFailure, "check the URL", "run", "--base-url", server.URL, "--model", "m", "hello")
	if strings.Contains(printed, "trying again") {
		t.Errorf("it was tried again:\n%s", printed)
	}
}

func TestBadModelSettingsAreRefused(t *testing.T) {
	home := t.TempDir()
	for name, content := range map[string]string{"latin1.md": "caf\xe9", "huge.md": strings.Repeat("x", maxInstructionBytes+1)} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expectExit(t, home, exitUsage, "chat, responses or anthropic", "run", "--api", "gemini", "hello")
	expectExit(t, home, exitUsage, "must be none", "run", "--effort", "lots", "hello")
	expectExit(t, home, exitUsage, "number of tokens", "run", "--context-window", "0", "hello")
	expectExit(t, home, exitConfig, "--base-url", "run", "--base-url", "localhost:8080", "hello")
	expectExit(t, home, exitConfig, "missing.md", "run", "--instructions", "missing.md", "hello")
	expectExit(t, home, exitConfig, "not UTF-8", "run", "--instructions", "latin1.md", "hello")
	expectExit(t, home, exitConfig, "larger than 1 MiB", "run", "--instructions", "huge.md", "hello")
}

func TestNoneOfTheHostsSecretsIsRepeated(t *testing.T) {
	e := newChatEndpoint(t)
	e.refuse("it saw key-Zq8-made-up, token-Zq8-made-up and password-Zq8-made-up")
	cmd := refold(t, t.TempDir(), "run", "--base-url", e.url, "--model", "m", "hello")
	cmd.Env = append(cmd.Env, "REFOLD_API_KEY=key-Zq8-made-up", "REFOLD_HTTP_TOKEN=token-Zq8-made-up", "PGPASSWORD=password-Zq8-made-up")
	if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), "it saw [redacted], [redacted] and [redacted]") {
		t.Errorf("the output was %s", output)
	}

	// A store's URL may come from a flag or a file, which the environment does not show.
	a := newApp(&cli{storeFlags: storeFlags{Store: "postgres://refold:store-Zq8-made-up@localhost/sessions"}})
	if got := must(endpointFlags{}.newAgent(a)).Secrets.Redact("store-Zq8-made-up"); got != "[redacted]" {
		t.Errorf("the store's password became %s", got)
	}
}

func TestTheConfiguredModelStandsInForAList(t *testing.T) {
	e := newChatEndpoint(t)
	c := must(client.Spawn(t.Context(), refold(t, t.TempDir(), "serve", "--base-url", e.url, "--model", "m", "--provider", "ours"), client.Options{}))
	defer c.Close(t.Context())
	var list struct {
		ProviderID, Source string
		Models             []struct{ ModelID string }
	}
	if err := c.Call(t.Context(), "model/list", map[string]any{}, &list); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(list); got != "{ours configCatalog [{m}]}" {
		t.Errorf("the list is %s", got)
	}
}

func TestCompact(t *testing.T) {
	home, e := t.TempDir(), newChatEndpoint(t)
	var run runResult
	output := must(refold(t, home, "run", "--json", "--approval-mode", "allowAll", "--base-url", e.url, "--model", "m", "a long story").Output())
	if err := json.Unmarshal(output, &run); err != nil {
		t.Fatal(err)
	}
	id := run.Session.String()

	expectExit(t, home, exitConfig, "pass --base-url", "compact", id)
	e.refuse("not now")
	expectExit(t, home, exitFailure, "not now", "compact", id, "--base-url", e.url)
	e.refuse("")
	expectExit(t, home, 0, `"compacted":true`, "compact", id, "--json", "--base-url", e.url)
	if request := e.lastRequest(); !strings.Contains(request, "a long story") {
		t.Errorf("the failed summary lost the conversation: %s", request)
	}
	expectExit(t, home, 0, "nothing new", "compact", id, "--base-url", e.url)
	if events := expectExit(t, home, 0, "allowAll", "events", id); strings.Contains(events, "promptUnmatched") {
		t.Errorf("compacting changed the approval mode:\n%s", events)
	}

	c := must(client.Spawn(t.Context(), refold(t, home, "serve", "--base-url", e.url), client.Options{}))
	defer c.Close(t.Context())
	s := must(c.Resume(t.Context(), id))
	expectExit(t, home, exitLeased, "", "compact", id, "--base-url", e.url)
	must(s.Await(t.Context(), must(s.Send(t.Context(), client.NewCommandID(), "and then?"))))
	if request := e.lastRequest(); strings.Contains(request, "a long story") || !strings.Contains(request, "In short.") {
		t.Errorf("the summary did not replace the conversation: %s", request)
	}
}

func TestASessionKeepsItsInstructionsUntilOthersAreGiven(t *testing.T) {
	home, e := t.TempDir(), newChatEndpoint(t)
	for name, content := range map[string]string{"rules.md": "Be brief.", "empty.md": ""} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run := func(flags ...string) (session string, instructed bool) {
		var result runResult
		output := must(refold(t, home, append([]string{"run", "hello", "--json", "--base-url", e.url, "--model", "m"}, flags...)...).Output())
		if err := json.Unmarshal(output, &result); err != nil {
			t.Fatal(err)
		}
		return result.Session.String(), strings.Contains(e.lastRequest(), "Be brief.")
	}
	session, given := run("--instructions", "rules.md")
	_, kept := run("--session", session)
	_, survivedAnEmptyFile := run("--session", session, "--instructions", "empty.md")
	if !given || !kept || survivedAnEmptyFile {
		t.Errorf("given: %v, kept: %v, survived an empty file: %v", given, kept, survivedAnEmptyFile)
	}
}

func TestCompactLeavesAnUnfinishedTurnAlone(t *testing.T) {
	home, called := t.TempDir(), make(chan struct{})
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = io.Copy(io.Discard, r.Body)
			close(called)
			<-r.Context().Done()
		}
	}))
	defer silent.Close()
	cmd := refold(t, home, "run", "--interrupted", "continue", "--base-url", silent.URL, "--model", "m", "hello")
	id := start(t, cmd, cmd.StderrPipe).until(`session (\S+)\n`)
	<-called
	_ = cmd.Process.Kill()
	_ = cmd.Wait()

	e := newChatEndpoint(t)
	expectExit(t, home, exitFailure, "unfinished turn", "compact", id, "--base-url", e.url)
	if request := e.lastRequest(); request != "" {
		t.Errorf("the model was called: %s", request)
	}
}

func TestAFallbackModelAnswersWhileTheFirstIsDown(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(string(must(io.ReadAll(r.Body))), `"model":"spare"`) {
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"Spare here."},"finish_reason":"stop"}]}`+"\n\n")
	}))
	defer server.Close()
	printed := expectExit(t, t.TempDir(), 0, "Spare here.", "run", "--base-url", server.URL, "--model", "m", "--fallback-model", "spare", "hello")
	if !strings.Contains(printed, "spare is called instead of m") {
		t.Errorf("the user was not told:\n%s", printed)
	}
}
