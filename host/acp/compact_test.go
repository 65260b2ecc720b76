package acp_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
)

// summarising returns a host whose turns say "hello", and whose summaries are left to summarise.
func summarising(summarise host.StepFunc) host.Config {
	return stepping(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		if step.Summarize {
			return summarise(ctx, step)
		}
		step.Say("hello")
		return host.Reply{}, nil
	})
}

func TestCompactCommand(t *testing.T) {
	e := connect(t, summarising(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say("They met.")
		return host.Reply{}, nil
	}), acp.Options{}, nil)
	session := e.newSession()
	nothingNew := []string{"agent_message_chunk There is nothing new to summarise."}
	contains(t, e.prompt(session, "/compact"), endTurn)
	equal(t, e.takeUpdates(), nothingNew)

	contains(t, e.prompt(session, "/compact is what?"), endTurn)
	equal(t, e.takeUpdates(), []string{"agent_message_chunk hello"})
	contains(t, e.transcript.String(), `"availableCommands":[{`, `"name":"compact"`)

	contains(t, e.prompt(session, "/compact \n"), endTurn)
	equal(t, e.takeUpdates(), []string{"tool_call Summarise the conversation in_progress", "tool_call_update completed They met."})
	contains(t, e.prompt(session, "/compact"), endTurn)
	equal(t, e.takeUpdates(), nothingNew)
}

func TestCompactCommandThatFails(t *testing.T) {
	e := connect(t, summarising(func(context.Context, *host.Step) (host.Reply, error) {
		return host.Reply{}, errors.New("no summary today")
	}), acp.Options{}, nil)
	session := e.newSession()
	e.prompt(session, "hi")
	contains(t, e.prompt(session, "/compact"), "-32603", "no summary today")
}

func TestCompactCommandThatIsCancelled(t *testing.T) {
	e := connect(t, summarising(func(ctx context.Context, _ *host.Step) (host.Reply, error) {
		<-ctx.Done()
		return host.Reply{}, ctx.Err()
	}), acp.Options{}, nil)
	session := e.newSession()
	e.prompt(session, "hi")
	e.startPrompt(session, text("/compact"))
	e.awaitUpdate("tool_call Summarise the conversation in_progress")
	e.cancel(session)
	contains(t, e.response(), cancelled)
	equal(t, strings.Contains(e.transcript.String(), `"failed"`), false)
}
