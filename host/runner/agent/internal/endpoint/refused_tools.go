package endpoint

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
)

// toolSearch finds the tools for which a server refuses a whole request. Servers word that in too
// many ways to read, so it offers them some of the tools with a tiny prompt, and hangs up at the status.
type toolSearch struct {
	client  *Client
	request *agent.Request
	encode  func(*agent.Request) Body
}

// plainTool is one that no server which takes tools would refuse.
var plainTool = agent.ToolSpec{Name: "note", Description: "Takes a note.", Schema: json.RawMessage(`{"type":"object","properties":{"text":{"type":"string"}}}`)}

// run returns the tools that are refused even alone. There are none if the refusal has another cause.
func (s toolSearch) run(ctx context.Context) ([]agent.ToolSpec, error) {
	if refused, err := s.isRefused(ctx, s.request.Tools); !refused {
		return nil, err
	}
	if refused, err := s.isRefused(ctx, []agent.ToolSpec{plainTool}); refused || err != nil {
		return nil, err
	}
	return s.narrow(ctx, s.request.Tools)
}

// narrow searches a list that is known to be refused.
func (s toolSearch) narrow(ctx context.Context, tools []agent.ToolSpec) (culprits []agent.ToolSpec, err error) {
	if len(tools) == 1 {
		return tools, nil
	}
	for half := range slices.Chunk(tools, (len(tools)+1)/2) {
		var found []agent.ToolSpec
		refused, err := s.isRefused(ctx, half)
		if refused {
			found, err = s.narrow(ctx, half)
		}
		if err != nil {
			return nil, err
		}
		culprits = append(culprits, found...)
	}
	return culprits, nil
}

// isRefused asks the server. Its error is a failure that says nothing about the tools.
func (s toolSearch) isRefused(ctx context.Context, tools []agent.ToolSpec) (bool, error) {
	probe := *s.request
	probe.Messages, probe.System, probe.Tools = []event.Message{{Role: event.User, Text: "Say OK."}}, "Be brief.", tools
	response, err := s.client.post(ctx, s.encode(&probe))
	if err == nil {
		_ = response.Close()
		return false, nil
	}
	refusal, reported := errors.AsType[*serverFailure](err)
	if !reported {
		return false, err
	}
	failure := s.client.explain(refusal, &probe)
	if failure.Class == agent.Refused {
		return true, nil
	}
	return false, failure
}

// refusedTools holds the tools that each model has refused, for the life of the process, so that one session's search serves all.
type refusedTools struct {
	mu      sync.Mutex
	refused map[modelTool]toolRefusal
}

type modelTool struct{ model, tool string }

type toolRefusal struct {
	spec  [sha256.Size]byte // A tool that has changed gets another chance.
	cause string
}

func digestOf(tool agent.ToolSpec) [sha256.Size]byte {
	return sha256.Sum256(append([]byte(tool.Description), tool.Schema...))
}

func (r *refusedTools) remember(model string, tools []agent.ToolSpec, cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refused == nil {
		r.refused = map[modelTool]toolRefusal{}
	}
	for _, tool := range tools {
		r.refused[modelTool{model, tool.Name}] = toolRefusal{digestOf(tool), cause}
	}
}

// check returns the failure of a request that offers a tool which its model has refused, or nil.
func (r *refusedTools) check(request *agent.Request) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var names []string
	var cause string
	for _, tool := range request.Tools {
		if refusal, known := r.refused[modelTool{request.Model, tool.Name}]; known && refusal.spec == digestOf(tool) {
			names, cause = append(names, tool.Name), refusal.cause
		}
	}
	if len(names) == 0 {
		return nil
	}
	return &agent.ModelError{Class: agent.ToolsRefused, Message: cause, Tools: names}
}
