package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The tools. Only refund needs an approval.
const (
	lookTool   = "look"   // read-only
	putTool    = "put"    // idempotent
	payTool    = "pay"    // undeclared
	refundTool = "refund" // undeclared
)

const (
	serverName = "shop"
	toolResult = "done"
	// maxToolDelay is the longest that a tool takes after its effect, which is the worst time for a kill.
	maxToolDelay = 20 * time.Millisecond
)

// toolArgs make each call that the model thinks of differ from every other.
type toolArgs struct {
	Token string `json:"token"`
}

// effect is one run of a tool, as the tool server recorded it.
type effect struct {
	Tool  string `json:"tool"`
	Token string `json:"token"`
	Key   string `json:"key"`
}

// ServeTools is an MCP server on stdio. Each run of a tool adds a line to a file that all such servers share.
func ServeTools(ctx context.Context, effectsPath string) error {
	effects, err := os.OpenFile(effectsPath, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer effects.Close()
	server := mcp.NewServer(&mcp.Implementation{Name: serverName}, nil)
	for _, name := range []string{lookTool, putTool, payTool, refundTool} {
		tool := &mcp.Tool{
			Name: name, InputSchema: json.RawMessage(`{"type":"object"}`),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: name == lookTool},
		}
		server.AddTool(tool, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return runTool(effects, call.Params)
		})
	}
	return server.Run(ctx, &mcp.StdioTransport{})
}

func runTool(effects io.Writer, call *mcp.CallToolParamsRaw) (*mcp.CallToolResult, error) {
	var args toolArgs
	if err := json.Unmarshal(call.Arguments, &args); err != nil {
		return nil, err
	}
	key, _ := call.Meta["refold/idempotencyKey"].(string)
	if err := json.NewEncoder(effects).Encode(effect{call.Name, args.Token, key}); err != nil {
		return nil, err
	}
	time.Sleep(rand.N(maxToolDelay))
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: toolResult}}}, nil
}

func (r *round) effectsPath() string   { return filepath.Join(r.Dir, "effects.jsonl") }
func (r *round) mcpConfigPath() string { return filepath.Join(r.Dir, "mcp.json") }

// prepareTools writes the hosts' MCP configuration, and an empty file of effects.
func (r *round) prepareTools() error {
	server := params{"command": r.ToolServer[0], "args": append(slices.Clone(r.ToolServer[1:]), r.effectsPath()), "idempotentTools": []string{putTool}}
	config, err := json.Marshal(params{"mcpServers": params{serverName: server}})
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(r.mcpConfigPath(), config, 0o600), os.WriteFile(r.effectsPath(), nil, 0o600))
}

// readEffects returns the runs of the round's tools, by token.
func (r *round) readEffects() (map[string][]effect, error) {
	data, err := os.ReadFile(r.effectsPath())
	if err != nil {
		return nil, err
	}
	runs := map[string][]effect{}
	for line := range bytes.Lines(data) {
		var e effect
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("read the effects: %w", err)
		}
		runs[e.Token] = append(runs[e.Token], e)
	}
	return runs, nil
}

// loggedCall is what the views show of the calls that have one token. There are two if the model tried again.
type loggedCall struct {
	items     int
	completed bool
	asked     bool
}

func loggedCalls(views []*viewEvent) (map[string]loggedCall, error) {
	calls, asked := map[string]loggedCall{}, map[string]bool{}
	for _, e := range views {
		if e.method == "approval/requested" {
			asked[e.ItemID] = true
		}
		if e.method != "item/completed" || e.Item.Kind != "toolCall" {
			continue
		}
		var args toolArgs
		if err := json.Unmarshal([]byte(e.Item.Args), &args); err != nil {
			return nil, fmt.Errorf("the arguments of call %s: %w", e.Item.ID, err)
		}
		call := calls[args.Token]
		calls[args.Token] = loggedCall{call.items + 1, call.completed || e.Item.Status == "completed", asked[e.Item.ID]}
	}
	return calls, nil
}

// checkEffects compares what the tools did with the calls in the sessions' views.
func (r *round) checkEffects(views []*viewEvent) error {
	runs, err := r.readEffects()
	if err != nil {
		return err
	}
	calls, err := loggedCalls(views)
	if err != nil {
		return err
	}
	for token, call := range calls {
		if call.completed && len(runs[token]) == 0 {
			return fmt.Errorf("the call with token %s is complete, and its tool never ran", token)
		}
	}
	keys := map[string]bool{}
	for token, runsOfCall := range runs {
		call, key := calls[token], runsOfCall[0].Key
		if err := call.check(runsOfCall); err != nil {
			return fmt.Errorf("%w: %+v", err, runsOfCall)
		}
		if keys[key] {
			return fmt.Errorf("two calls have the key %s", key)
		}
		keys[key] = true
		r.stats.Effects.Add(1)
		r.stats.Reruns.Add(int64(len(runsOfCall) - 1))
		r.stats.RepeatsRefused.Add(int64(call.items - 1))
		if !call.completed {
			r.stats.UnknownOutcomes.Add(1)
		}
	}
	return nil
}

func (c loggedCall) check(runs []effect) error {
	first := runs[0]
	switch {
	case c.items == 0:
		return errors.New("a call ran, and is in no session's log")
	case len(runs) > 1 && first.Tool != lookTool && first.Tool != putTool:
		return errors.New("an undeclared call had its effect more than once")
	case slices.ContainsFunc(runs, func(run effect) bool { return run.Key != first.Key }):
		return errors.New("a call ran again under another key")
	case first.Tool == refundTool && !c.asked:
		return errors.New("a call ran without the approval that it needs")
	}
	return nil
}
