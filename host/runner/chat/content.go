package chat

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// exactSchemas returns the input schemas in a page of tools as their server wrote them, by tool.
func exactSchemas(page *jsonrpc.Response) map[string]json.RawMessage {
	var listing struct {
		Tools []struct {
			Name        string          `json:"name"`
			InputSchema json.RawMessage `json:"inputSchema"`
		} `json:"tools"`
	}
	if page == nil || json.Unmarshal(page.Result, &listing) != nil {
		return nil // as when the SDK answers from its cache
	}
	schemas := map[string]json.RawMessage{}
	for _, t := range listing.Tools {
		schemas[t.Name] = t.InputSchema
	}
	return schemas
}

// parameters returns a tool's schema. One without properties is given an empty
// set, because some endpoints would refuse the whole request over it.
func parameters(t *mcp.Tool, exact json.RawMessage) any {
	if exact == nil {
		exact, _ = json.Marshal(t.InputSchema) // it was decoded from JSON
	}
	members := map[string]json.RawMessage{"type": []byte(`"object"`), "properties": []byte(`{}`)}
	if strings.HasPrefix(string(exact), "{") {
		_ = json.Unmarshal(exact, &members)
	}
	return members
}

// outputOf renders a tool's result as text, the one thing that a tool message can hold.
func outputOf(result *mcp.CallToolResult, raw json.RawMessage) string {
	var parts []string
	var hasText bool
	for _, block := range result.Content {
		switch b := block.(type) {
		case *mcp.TextContent:
			parts, hasText = append(parts, b.Text), true
		case *mcp.ImageContent:
			parts = append(parts, omitted(b.MIMEType, b.Data))
		case *mcp.AudioContent:
			parts = append(parts, omitted(b.MIMEType, b.Data))
		case *mcp.ResourceLink:
			parts = append(parts, fmt.Sprintf("[resource %s]", b.URI))
		case *mcp.EmbeddedResource:
			if r := b.Resource; r != nil && r.Blob != nil {
				parts = append(parts, omitted(r.URI, r.Blob))
			} else if r != nil {
				parts = append(parts, r.Text)
			}
		}
	}
	// A server with structured content should repeat it as text, but need not.
	var exact struct {
		Structured json.RawMessage `json:"structuredContent"`
	}
	if !hasText && result.StructuredContent != nil && json.Unmarshal(raw, &exact) == nil {
		parts = append(parts, string(exact.Structured))
	}
	return strings.Join(parts, "\n")
}

func omitted(what string, data []byte) string {
	return fmt.Sprintf("[%s, %d bytes, not shown]", what, len(data))
}
