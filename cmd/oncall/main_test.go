//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

// platformVariable holds the URL of a test's systems. With it set, the test binary is the service.
const platformVariable, testToken = "ONCALL_TEST_PLATFORM", "made-up-token"

func TestMain(m *testing.M) {
	url := os.Getenv(platformVariable)
	if url == "" {
		os.Exit(m.Run())
	}
	flag.Parse()
	if err := run(remotePlatform{url: url}); err != nil {
		log.Fatal(err)
	}
}

func postJSON(ctx context.Context, url string, body any) (status int, err error) {
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(must(json.Marshal(body)))))
	request.Header.Set("Authorization", "Bearer "+testToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// request is what a replica asks of a test's systems.
type request struct {
	Process      int
	Session, Key host.ID `json:",omitzero"`
	Text         string
}

// remotePlatform is a replica's side of a test's systems.
type remotePlatform struct {
	offlinePlatform
	url string
}

func (p remotePlatform) ask(ctx context.Context, path string, r request) error {
	r.Process = os.Getpid()
	_, err := postJSON(ctx, p.url+path, r)
	return err
}

func (p remotePlatform) startJob(ctx context.Context, session, key host.ID, _ target) error {
	return p.ask(ctx, "/job", request{Session: session, Key: key})
}

func (p remotePlatform) rollBack(ctx context.Context, key host.ID, _ target) error {
	return p.ask(ctx, "/rollback", request{Key: key})
}

func (p remotePlatform) hasRolledBack(ctx context.Context, key host.ID) (bool, error) {
	status, err := postJSON(ctx, p.url+"/find", request{Key: key})
	return status == http.StatusOK, err
}

func (p remotePlatform) post(ctx context.Context, id host.ID, _, text string) error {
	return p.ask(ctx, "/chat", request{Key: id, Text: text})
}

// systems outlives the replicas. Its model is always down, and a rollback takes effect and is never answered.
type systems struct {
	url                    string
	jobs, rollbacks, posts chan request
	lastPrompt             atomic.Pointer[string]
	rolledBack, posted     sync.Map // by key
}

func newSystems(t *testing.T) *systems {
	s := &systems{jobs: make(chan request, 16), rollbacks: make(chan request, 16), posts: make(chan request, 16)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var asked request
		_ = json.Unmarshal(body, &asked)
		switch r.URL.Path {
		case "/job":
			s.jobs <- asked
		case "/rollback":
			s.rolledBack.Store(asked.Key, true)
			s.rollbacks <- asked
			<-r.Context().Done()
		case "/find":
			if _, found := s.rolledBack.Load(asked.Key); !found {
				http.NotFound(w, r)
			}
		case "/chat":
			if _, repeated := s.posted.LoadOrStore(asked.Key, true); !repeated {
				s.posts <- asked
			}
		case "/v1/chat/completions":
			s.lastPrompt.Store(new(string(body)))
			fallthrough
		default:
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// replica is one process of the service.
type replica struct {
	*exec.Cmd
	t   *testing.T
	url string
}

func startReplica(t *testing.T, store string, s *systems) replica {
	r := replica{t: t, Cmd: exec.CommandContext(t.Context(), must(os.Executable()), "-listen", "127.0.0.1:0", "-store", store, "-base-url", s.url+"/v1", "-model", "down")}
	r.Env = append(os.Environ(), platformVariable+"="+s.url, "ONCALL_TOKEN="+testToken)
	logged := bufio.NewScanner(must(r.StderrPipe()))
	equal(t, r.Start(), nil)
	t.Cleanup(func() { _ = r.Wait() })
	for r.url == "" && logged.Scan() {
		t.Log(logged.Text())
		_, r.url, _ = strings.Cut(logged.Text(), "listening on ")
	}
	go func() {
		for logged.Scan() {
			fmt.Fprintln(os.Stderr, logged.Text())
		}
	}()
	return r
}

func (r replica) post(path string, body any) {
	r.t.Helper()
	equal(r.t, must(postJSON(r.t.Context(), r.url+path, body)), http.StatusOK)
}

func (r replica) drain() {
	equal(r.t, r.Process.Signal(syscall.SIGTERM), nil)
	equal(r.t, r.Wait(), nil)
}

func TestAnIncidentOutlastsADeployDuringItsJobAndAKillDuringItsRollback(t *testing.T) {
	stores := map[string]func(*testing.T) string{"disk": (*testing.T).TempDir, "postgres": func(t *testing.T) string { return pgtest.Start(t).URL() }}
	for name, newStore := range stores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store, s := newStore(t), newSystems(t)
			one, two := startReplica(t, store, s), startReplica(t, store, s)
			first := alert{Tenant: "north", Incident: "errors", ID: "1", Text: "5% of requests fail", target: target{"checkout", "production"}}
			one.post("/alerts", first)
			two.post("/alerts", first)
			job := <-s.jobs

			one.drain()
			one = startReplica(t, store, s)
			two.drain()
			two = startReplica(t, store, s)
			worse := first
			worse.ID, worse.Text = "2", "40% of requests fail"
			one.post("/alerts", worse)
			for _, r := range []replica{two, one} {
				r.post("/jobs", jobResult{Session: job.Session, Key: job.Key, Result: "42 passed"})
			}

			question := (<-s.posts).Text
			contains(t, question, `May I roll_back {"service":"checkout","environment":"production"}?`)
			approval := must(host.ParseID(regexp.MustCompile(`request (\S+)\.`).FindStringSubmatch(question)[1]))
			one.post("/decisions", decision{Session: job.Session, Request: approval, Choice: host.AllowOnce, By: "manager"})
			equal(t, syscall.Kill((<-s.rollbacks).Process, syscall.SIGKILL), nil)

			equal(t, (<-s.posts).Text, fmt.Sprintf("Incident %s: The latest release of checkout was bad. Mitigated: true.", job.Session))
			equal(t, len(s.jobs)+len(s.rollbacks)+len(s.posts), 0)
			for _, once := range []string{first.Text, worse.Text, "42 passed", rolledBack} {
				equal(t, strings.Count(*s.lastPrompt.Load(), once), 1)
			}
		})
	}
}
