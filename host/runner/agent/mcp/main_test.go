package mcp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/mcp"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == programFlag {
		runProgram(os.Args[2])
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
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

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("no %q in %.3000q", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in %.3000q", part, text)
		}
	}
}

// sharedBuffer collects what a logger writes.
type sharedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// session uses a toolset as an agent does.
type session struct {
	agent.Toolset
	t        *testing.T
	source   *mcp.Source
	turn     host.ID
	warnings sharedBuffer
}

// only returns a configuration with one server, named "s".
func only(server mcp.Server) mcp.Config { return mcp.Config{Servers: mcp.Servers{"s": server}} }

func open(t *testing.T, cfg mcp.Config, workspace string) *session {
	s := &session{t: t, turn: host.NewID()}
	cfg.Logger = slog.New(slog.NewTextHandler(&s.warnings, nil))
	s.source = must(mcp.New(cfg))
	s.Toolset = must(s.source.Open(t.Context(), host.Binding{Workspace: workspace}))
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// another opens one more session of the same source.
func (s *session) another(workspace string) *session {
	other := &session{t: s.t, source: s.source, turn: host.NewID()}
	other.Toolset = must(s.source.Open(s.t.Context(), host.Binding{Workspace: workspace}))
	s.t.Cleanup(func() { _ = other.Close() })
	return other
}

func (s *session) list() (agent.Offer, error) {
	return s.List(s.t.Context(), &host.Step{Turn: s.turn, Number: 1})
}

// offered returns the names of the tools on offer, separated by spaces.
func (s *session) offered() string {
	var names []string
	for _, tool := range must(s.list()).Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(names, " ")
}

// call returns a tool's result, or "failed: " and the error.
func (s *session) call(name, args string) string { return s.callUnder(s.t.Context(), name, args) }

func (s *session) callUnder(ctx context.Context, name, args string) string {
	tool, err := s.Find(ctx, name)
	if err != nil {
		return "failed: " + err.Error()
	}
	output, err := tool.Run(ctx, json.RawMessage(args))
	if err != nil {
		return "failed: " + err.Error()
	}
	return output
}
