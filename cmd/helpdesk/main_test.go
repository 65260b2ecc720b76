//go:build unix

package main

import (
	"bufio"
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
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// bankVariable holds the URL of a test's bank. With it set, the test binary is the service, and pays through that bank.
const bankVariable = "HELPDESK_TEST_BANK"

func TestMain(m *testing.M) {
	bankURL := os.Getenv(bankVariable)
	if bankURL == "" {
		os.Exit(m.Run())
	}
	flag.Parse()
	err := run(func(ctx context.Context, order string, cents int) error {
		response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodPost, bankURL, strings.NewReader(fmt.Sprint(order, " ", cents)))))
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("no %q in %q", part, text)
	}
}

// bank records each payment at once, and confirms it when the test lets it.
type bank struct {
	url     string
	paid    chan struct{} // gets a value for each payment
	confirm chan struct{} // closed to let payments return

	mu       sync.Mutex
	payments []string
}

func newBank(t *testing.T) *bank {
	b := &bank{paid: make(chan struct{}, 16), confirm: make(chan struct{})}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		b.payments = append(b.payments, string(must(io.ReadAll(r.Body))))
		b.mu.Unlock()
		b.paid <- struct{}{}
		select {
		case <-b.confirm:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *bank) ledger() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.payments)
}

// service is one process of the helpdesk.
type service struct {
	t   *testing.T
	cmd *exec.Cmd
	url string
}

func start(t *testing.T, store string, b *bank) *service {
	s := &service{t: t, cmd: exec.CommandContext(t.Context(), must(os.Executable()), "-listen", "127.0.0.1:0", "-store", store)}
	s.cmd.Env = append(os.Environ(), bankVariable+"="+b.url)
	logged := bufio.NewReader(must(s.cmd.StderrPipe()))
	equal(t, s.cmd.Start(), nil)
	t.Cleanup(func() { _ = s.cmd.Wait() })
	for s.url == "" {
		line, err := logged.ReadString('\n')
		if err != nil {
			t.Fatalf("the service did not start: %v", err)
		}
		t.Log(line)
		_, s.url, _ = strings.Cut(strings.TrimSpace(line), "listening on ")
	}
	go func() { _, _ = io.Copy(io.Discard, logged) }()
	return s
}

func (s *service) kill() {
	equal(s.t, s.cmd.Process.Kill(), nil)
	_ = s.cmd.Wait()
}

func (s *service) beginDrain() { equal(s.t, s.cmd.Process.Signal(syscall.SIGTERM), nil) }

func (s *service) awaitCleanExit() { equal(s.t, s.cmd.Wait(), nil) }

// person is the headers that the proxy sets for someone.
type person struct{ tenant, header, name string }

var (
	buyer      = person{"north", "X-Customer", "c-1042"}
	otherBuyer = person{"north", "X-Customer", "c-2077"}
	southBuyer = person{"south", "X-Customer", "c-1042"}
	staff      = person{"north", "X-Staff", "s-7"}
	southStaff = person{"south", "X-Staff", "s-8"}
)

func (s *service) request(who person, method, path, body string) (status int, answer string) {
	request := must(http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body)))
	request.Header.Set("X-Tenant", who.tenant)
	request.Header.Set(who.header, who.name)
	response, err := http.DefaultClient.Do(request)
	equal(s.t, err, nil)
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

func (s *service) status(who person, method, path, body string) int {
	status, _ := s.request(who, method, path, body)
	return status
}

func (s *service) ok(who person, method, path, body string) string {
	s.t.Helper()
	status, answer := s.request(who, method, path, body)
	if status != http.StatusOK {
		s.t.Fatalf("%s %s got %d: %s", method, path, status, answer)
	}
	return answer
}

// run posts an AG-UI run, and returns what the agent said in it.
func (s *service) run(customer person, body string) (said string) {
	s.t.Helper()
	for line := range strings.Lines(s.ok(customer, http.MethodPost, "/agui", body)) {
		var event struct{ Type, Delta string }
		if data, isData := strings.CutPrefix(line, "data: "); isData {
			equal(s.t, json.Unmarshal([]byte(data), &event), nil)
		}
		if event.Type == "TEXT_MESSAGE_CONTENT" {
			said += event.Delta
		}
	}
	return said
}

func (s *service) chat(customer person, text string) string {
	s.t.Helper()
	return s.run(customer, fmt.Sprintf(`{"threadId":"t","runId":%q,"messages":[{"role":"user","content":%q}]}`, text, text))
}

// outcome waits for what the agent says once staff have decided an approval.
func (s *service) outcome(customer person, waiting conversation) string {
	s.t.Helper()
	return s.run(customer, fmt.Sprintf(`{"threadId":"t","runId":"outcome","resume":[{"interruptId":%q,"status":"cancelled"}]}`, waiting.Waiting.Approval))
}

func (s *service) list(staff person, path string) []conversation {
	s.t.Helper()
	var found listing
	equal(s.t, json.Unmarshal([]byte(s.ok(staff, http.MethodGet, path, "")), &found), nil)
	return found.Conversations
}

// askForRefund has the buyer ask, and returns the one entry of the inbox.
func (s *service) askForRefund() conversation {
	s.t.Helper()
	s.chat(buyer, "Please refund A1, which came broken. A2 is fine.")
	inbox := s.list(staff, "/inbox")
	equal(s.t, len(inbox), 1)
	return inbox[0]
}

func (s *service) decide(staff person, waiting conversation, members string) int {
	body := fmt.Sprintf(`{"approval":%q,%s}`, waiting.Waiting.Approval, members)
	return s.status(staff, http.MethodPost, fmt.Sprintf("/sessions/%s/decision", waiting.Session), body)
}
