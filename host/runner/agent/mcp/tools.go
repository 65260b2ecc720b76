package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host/runner/agent"
)

// maxTools ends a listing that would otherwise page for ever.
const maxTools = 4096

// listedTool is a tool as its server describes it.
type listedTool struct {
	*sdk.Tool
	exactSchema json.RawMessage
}

func (c *connection) listTools(ctx context.Context) ([]listedTool, error) {
	var tools []listedTool
	var cursor string
	for range maxTools {
		pageCtx, response := withRawResponse(ctx)
		page, err := c.session.ListTools(pageCtx, &sdk.ListToolsParams{Cursor: cursor})
		if hasCode(err, jsonrpc.CodeMethodNotFound) {
			return nil, nil // it has only prompts or resources
		}
		if err != nil {
			return nil, err
		}
		schemas := exactSchemas(response.Load())
		for _, tool := range page.Tools {
			tools = append(tools, listedTool{tool, schemas[tool.Name]})
		}
		if len(tools) > maxTools {
			break
		}
		if page.NextCursor == "" {
			return tools, nil
		}
		cursor = page.NextCursor
	}
	return nil, fmt.Errorf("it lists more than %d tools or pages", maxTools)
}

// exactSchemas returns the input schemas in a page of tools as their server wrote them, by tool.
func exactSchemas(page *jsonrpc.Response) map[string]json.RawMessage {
	if page == nil {
		return nil // the SDK answered from its cache
	}
	var listing struct {
		Tools []struct {
			Name        string
			InputSchema json.RawMessage
		}
	}
	_ = json.Unmarshal(page.Result, &listing) // the SDK has decoded it already
	schemas := map[string]json.RawMessage{}
	for _, tool := range listing.Tools {
		schemas[tool.Name] = tool.InputSchema
	}
	return schemas
}

// schema gives a tool without properties an empty set of them, because some
// model endpoints would refuse the whole request over it.
func (t listedTool) schema() json.RawMessage {
	stated := t.exactSchema
	if stated == nil {
		stated, _ = json.Marshal(t.InputSchema) // it was decoded from JSON
	}
	members := map[string]json.RawMessage{"type": []byte(`"object"`), "properties": []byte(`{}`)}
	if bytes.HasPrefix(stated, []byte("{")) {
		_ = json.Unmarshal(stated, &members)
	}
	schema, _ := json.Marshal(members)
	return schema
}

// agentTools returns the tools that the operator has left on. They are sorted,
// so that a server which lists them in another order spoils no prompt cache.
func (c *client) agentTools(listed []listedTool, identity string) []agent.Tool {
	var tools []agent.Tool
	for _, tool := range listed {
		name := toolName(c.name, tool.Name)
		isIn := func(list []string) bool {
			return slices.Contains(list, tool.Name) || slices.Contains(list, name) || slices.Contains(list, "*")
		}
		isEnabled := c.server.EnabledTools == nil || isIn(c.server.EnabledTools)
		if !isEnabled || isIn(c.server.DisabledTools) {
			continue
		}
		tools = append(tools, agent.Tool{
			ToolSpec: agent.ToolSpec{Name: name, Description: c.cfg.Secrets.Redact(tool.Description), Schema: tool.schema()},
			Source:   identity,
			ReadOnly: tool.Annotations != nil && tool.Annotations.ReadOnlyHint,
			// A server's own idempotentHint is not enough to risk a second effect.
			Idempotent: isIn(c.server.IdempotentTools),
			Run: func(ctx context.Context, args json.RawMessage) (string, error) {
				return c.call(ctx, toolCall{tool.Name, args, identity})
			},
		})
	}
	slices.SortStableFunc(tools, func(a, b agent.Tool) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(tools, func(a, b agent.Tool) bool { return a.Name == b.Name })
}
