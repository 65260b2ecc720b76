package mcp_test

import (
	"context"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/mcp"
)

// relayModel calls the tool that a prompt names, with the arguments that follow the name, and then says its result.
var relayModel = agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
	if c.Replies > 0 {
		return agenttest.Say(c.LastOutput())
	}
	if c.Prompt == "system" {
		return agenttest.Say(c.System)
	}
	tool, args, _ := strings.Cut(c.Prompt, " ")
	return agenttest.Call(tool, args)
})

func startSession(t *testing.T, dataDir string, source *mcp.Source, mode event.Mode) *host.Session {
	relay := agent.Agent{Model: relayModel, Sources: []agent.ToolSource{source}}
	h := must(host.New(host.Config{Store: must(disk.New(dataDir, disk.Options{})), NewRunner: relay.New, Approval: host.Policy{Mode: mode}}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	return must(h.Start(t.Context(), host.StartOptions{}))
}

func startTurn(t *testing.T, s *host.Session, prompt string) host.ID {
	return must(s.Submit(t.Context(), host.NewID(), host.StartTurn{Input: host.Input{Text: prompt}})).Subject
}

func runTurn(t *testing.T, s *host.Session, prompt string) host.TurnResult {
	return must(s.Await(t.Context(), startTurn(t, s, prompt)))
}

func TestAReadOnlyHintDoesNotReplaceAnApproval(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	s := startSession(t, t.TempDir(), must(mcp.New(only(r.Server))), event.PromptUnmatched)
	turn := startTurn(t, s, "s__echo {}")
	for e, err := range s.Subscribe(t.Context(), host.Cursor{}) {
		if request, ok := must(e, err).Fact.(*event.ApprovalRequested); ok {
			equal(t, len(r.entered), 0)
			must(s.Submit(t.Context(), host.NewID(), host.DecideApproval{Approval: request.Approval, Choice: fold.AllowOnce}))
			break
		}
	}
	equal(t, must(s.Await(t.Context(), turn)).Answer, "{}")
	equal(t, len(r.entered), 1)
}

func TestBadCallsReachNoServer(t *testing.T) {
	r := newRemote(t, remoteOptions{})
	r.DisabledTools = []string{"pid"}
	s := startSession(t, t.TempDir(), must(mcp.New(only(r.Server))), event.PromptUnmatched)
	for prompt, says := range map[string]string{`s__echo {"a":`: "object", "s__echo [1]": "object", "s__none {}": "unknown tool", "s__pid {}": "unknown tool"} {
		contains(t, runTurn(t, s, prompt).Answer, says)
	}
	equal(t, len(r.entered), 0)
	contains(t, runTurn(t, s, "system").Answer, "Echo before you act.")
}

func TestRequiredServerFailsTheTurn(t *testing.T) {
	server := program("broken")
	server.Required = true
	failure := runTurn(t, startSession(t, t.TempDir(), must(mcp.New(only(server))), event.AllowAll), "s__echo {}").Error
	equal(t, failure.Kind, event.EnvironmentError)
	contains(t, failure.Message, `MCP server "s"`, "no database at port 5432")
}

func TestNoConfiguredSecretIsLogged(t *testing.T) {
	t.Setenv("INHERITED_TOKEN", "made-up-Zq8-inherited")
	reader := program("plain")
	reader.Env["DATABASE_URL"] = "postgres://app:made-up-Zq8-url@db.test/shop"
	reader.Env["MAX_TOKENS"] = "40960000"
	reader.Env["NOTES"] = "made-up-Zq8-header made-up-Zq8-argument" // as if it had read the other servers' settings
	fromFile := mcp.Servers{"s": reader, "other": {Command: "absent", Args: []string{"--token", "made-up-Zq8-argument"}}}
	remote := newRemote(t, remoteOptions{}).Server
	remote.Headers["X-Api-Key"] = "made-up-Zq8-header"
	source := must(must(mcp.New(mcp.Config{Servers: fromFile, Logger: slog.New(slog.DiscardHandler)})).With(mcp.Servers{"own": remote}))

	dataDir := t.TempDir()
	s := startSession(t, dataDir, source, event.AllowAll)
	equal(t, runTurn(t, s, "own__echo {}").Answer, "{}")
	contains(t, runTurn(t, s, "s__env {}").Answer, "postgres://app:[redacted]@db.test/shop", "MAX_TOKENS=40960000", "NOTES=[redacted] [redacted]")

	var stored strings.Builder
	data := os.DirFS(dataDir)
	equal(t, fs.WalkDir(data, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := fs.ReadFile(data, path) // a cache may be replaced meanwhile
			stored.Write(content)
		}
		return err
	}), nil)
	contains(t, stored.String(), "INHERITED_TOKEN=[redacted]")
	lacks(t, stored.String(), "made-up-Zq8", serverToken)
}
