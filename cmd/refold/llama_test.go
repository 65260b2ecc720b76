package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/msp/client"
)

const llamaWindow = 4096

// startLlama serves the tiny model, and returns the base URL.
func startLlama(t *testing.T) string {
	needs(t, "llama-server")
	home := t.TempDir()
	model := filepath.Join(home, "tiny.gguf")
	if err := os.WriteFile(model, tinyModel(), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "llama-server", "--model", model, "--jinja", "--ctx-size", strconv.Itoa(llamaWindow),
		"--parallel", "1", "--threads", "1", "--host", "127.0.0.1", "--port", "0")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "OMP_NUM_THREADS=1"}
	log := start(t, cmd, cmd.StderrPipe)
	address := log.until(`listening on (http://127\.0\.0\.1:\d+)\s`)
	go func() { _, _ = io.Copy(io.Discard, log.in) }() // or the server would block on a full pipe
	return address + "/v1"
}

// llamaSession is a session of `refold serve` whose model is the tiny one.
type llamaSession struct {
	*testing.T
	*client.Session
	client *client.Client
	home   string
}

func newLlamaSession(t *testing.T, url string, flags ...string) llamaSession {
	home := t.TempDir()
	c := must(client.Spawn(t.Context(), refold(t, home, append([]string{"serve", "--base-url", url, "--model", "tiny"}, flags...)...), client.Options{}))
	return llamaSession{t, must(c.Start(t.Context(), client.NewCommandID())), c, home}
}

func (s llamaSession) send(prompt string) string {
	return must(s.Send(s.Context(), client.NewCommandID(), prompt))
}

func (s llamaSession) ends(turn string, want client.Status) {
	s.Helper()
	if got := must(s.Await(s.Context(), turn)); got != want {
		s.Fatalf("a turn ended %s, want %s: %s", got, want, must(refold(s.T, s.home, "show", s.ID()).Output()))
	}
}

func (s llamaSession) completed(kind string) (count int) {
	for _, item := range s.Items() {
		if item.Kind == kind && item.Status == "completed" {
			count++
		}
	}
	return count
}

// notifications returns the parameters of each notification of one kind that the session has logged.
func notifications[T any](s llamaSession, method string) []T {
	var page struct {
		Events []struct {
			Method string
			Params json.RawMessage
		}
	}
	if err := s.client.Call(s.Context(), "view/page", map[string]any{"sessionId": s.ID(), "limit": 1000}, &page); err != nil {
		s.Fatal(err)
	}
	var all []T
	for _, e := range page.Events {
		var params T
		if e.Method == method && json.Unmarshal(e.Params, &params) == nil {
			all = append(all, params)
		}
	}
	return all
}

// longPrompt is about a fifth of the window.
func longPrompt(n int) string { return fmt.Sprint(n, strings.Repeat(" word", 160)) }

func TestLlamaServer(t *testing.T) {
	url := startLlama(t)

	// llama.cpp speaks all three APIs.
	for _, api := range []string{"chat", "responses", "anthropic"} {
		t.Run(api+" goes on through several compactions in the reported window", func(t *testing.T) {
			s := newLlamaSession(t, url, "--api", api)
			defer s.client.Close(t.Context())
			const turns = 12
			for n := range turns {
				s.ends(s.send(longPrompt(n)), "completed")
			}
			if compactions := s.completed("compaction"); compactions < 3 || s.completed("agentMessage") != turns {
				t.Fatalf("there were %d compactions and %d answers", compactions, s.completed("agentMessage"))
			}
			measures := notifications[struct{ UsedTokens, WindowTokens int }](s, "session/contextUsage")
			if last := measures[len(measures)-1]; last.WindowTokens != llamaWindow || last.UsedTokens < len(longPrompt(0)) {
				t.Errorf("the last measure of the context is %+v", last)
			}
		})

		t.Run(api+" sends a call and its result back", func(t *testing.T) {
			// Without a terminal, run declines the question, and the model is told so.
			cmd := refold(t, t.TempDir(), "run", "--json", "--base-url", url, "--model", "tiny", "--api", api, "ask me")
			var notes bytes.Buffer
			cmd.Stderr = &notes
			var result runResult
			output, err := cmd.Output()
			if err != nil || json.Unmarshal(output, &result) != nil || result.Answer != tinyAnswer || !strings.Contains(notes.String(), "ask_user") {
				t.Fatalf("%v\n%s\n%s", err, output, &notes)
			}
			if result.Usage.Cached == 0 {
				t.Errorf("the second request did not hit the prompt cache: %+v", result.Usage)
			}
		})
	}

	t.Run("a real overflow is mended by a compaction", func(t *testing.T) {
		// With a window that is stated too large, only the server's error can start one.
		s := newLlamaSession(t, url, "--context-window", strconv.Itoa(tinyTrainedWindow))
		defer s.client.Close(t.Context())
		for n := range 8 {
			s.ends(s.send(longPrompt(n)), "completed")
		}
		if s.completed("compaction") == 0 {
			t.Error("nothing was compacted")
		}
	})

	t.Run("a prompt that cannot fit fails only its own turn", func(t *testing.T) {
		s := newLlamaSession(t, url)
		defer s.client.Close(t.Context())
		s.ends(s.send(strings.Repeat("x", 2*llamaWindow)), "failed")
		s.ends(s.send("hello"), "completed")
		failure := notifications[struct{ Error event.TurnError }](s, "turn/completed")[0].Error
		if failure.Kind != event.ContextOverflow || !strings.Contains(failure.Message, "exceeds the available context size") {
			t.Errorf("the turn failed with %+v", failure)
		}
	})

	t.Run("a strict template takes a refused image, a cancelled call and a steer", func(t *testing.T) {
		const outOfTurn = `{"messages":[{"role":"user","content":"a"},{"role":"user","content":"b"}]}`
		response := must(http.Post(url+"/chat/completions", "application/json", strings.NewReader(outOfTurn))) //nolint:bodyclose // It is closed below.
		defer response.Body.Close()
		if body := must(io.ReadAll(response.Body)); !bytes.Contains(body, []byte("roles must alternate")) {
			t.Fatalf("the template is not strict: %s", body)
		}

		s := newLlamaSession(t, url)
		defer s.client.Close(t.Context())
		command := func(method string, params map[string]any) {
			params["sessionId"] = s.ID()
			if params["commandId"] == nil {
				params["commandId"] = client.NewCommandID()
			}
			if err := s.client.Call(t.Context(), method, params, nil); err != nil {
				t.Fatal(err)
			}
		}
		withImage := client.NewCommandID()
		command("turn/start", map[string]any{"commandId": withImage, "input": []map[string]string{
			{"type": "text", "text": "what is this?"},
			{"type": "image", "mediaType": "image/gif", "base64Data": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="},
		}})
		s.ends(withImage, "completed")

		parked := s.send("ask me")
		for e, err := range s.View(t.Context(), "") {
			if err != nil {
				t.Fatal(err)
			}
			if e.Method == "userInput/requested" {
				break
			}
		}
		command("turn/steer", map[string]any{"expectedTurnId": parked, "input": []map[string]string{{"type": "text", "text": "never mind"}}})
		command("turn/cancel", map[string]any{"turnId": parked})
		s.ends(parked, "cancelled")
		s.ends(s.send("hello"), "completed")
	})
}
