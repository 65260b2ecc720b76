package soak

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/bench/internal/shop"
)

const (
	serverName = "shop"
	// maxToolDelay is the longest that a tool usually takes after its effect, which is the worst time for a kill.
	maxToolDelay = 20 * time.Millisecond
	// toolTimeout is short, so that some calls can outlast it and still answer a host that lives.
	toolTimeout = 150 * time.Millisecond
)

// ServeTools is an MCP server on stdio, whose tools fill orders in the till at that path.
func ServeTools(ctx context.Context, tillPath string) error {
	server := mcp.NewServer(&mcp.Implementation{Name: serverName}, nil)
	for _, name := range []string{shop.Look, shop.Put, shop.Pay, shop.Charge, shop.Refund} {
		tool := &mcp.Tool{
			Name: name, InputSchema: json.RawMessage(`{"type":"object"}`),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: name == shop.Look},
		}
		server.AddTool(tool, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return runTool(shop.Till(tillPath), call.Params)
		})
	}
	return server.Run(ctx, &mcp.StdioTransport{})
}

func runTool(till shop.Till, call *mcp.CallToolParamsRaw) (*mcp.CallToolResult, error) {
	var args shop.Args
	if err := json.Unmarshal(call.Arguments, &args); err != nil {
		return nil, err
	}
	if err := maybeMisbehave(); err != nil {
		return nil, err
	}
	key, _ := call.Meta["refold/idempotencyKey"].(string)
	if err := till.Fill(shop.Run{Tool: call.Name, Order: args.Order, Key: key}); err != nil {
		return nil, err
	}
	time.Sleep(rand.N(maxToolDelay))
	if err := maybeMisbehave(); err != nil {
		return nil, err
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: shop.Result}}}, nil
}

// maybeMisbehave now and then ends the server, outlasts the host's patience, or gives an error that says nothing of the effect.
func maybeMisbehave() error {
	switch rand.N(60) {
	case 0:
		panic("the tool server dies")
	case 1:
		time.Sleep(toolTimeout + rand.N(toolTimeout/2))
	case 2:
		return errors.New("the connection to the till broke")
	}
	return nil
}

func (r *round) mcpConfigPath() string { return filepath.Join(r.Dir, "mcp.json") }

// prepareTools makes the round's till, and writes the hosts' MCP configuration.
func (r *round) prepareTools() error {
	dir, err := os.MkdirTemp(r.Dir, "till")
	if err != nil {
		return err
	}
	r.till = shop.Till(dir)
	config, err := json.Marshal(params{"mcpServers": params{serverName: params{
		"command": r.ToolServer[0], "args": append(slices.Clone(r.ToolServer[1:]), dir),
		"idempotentTools": []string{shop.Put}, "sameEffect": params{shop.Charge: []string{"order"}},
	}}})
	if err != nil {
		return err
	}
	return os.WriteFile(r.mcpConfigPath(), config, 0o600)
}
