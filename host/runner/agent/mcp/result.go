package mcp

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// outputOf renders a tool's result as text. raw is the same result as its server wrote it.
func outputOf(result *sdk.CallToolResult, raw json.RawMessage) string {
	var parts []string
	for _, block := range result.Content {
		switch b := block.(type) {
		case *sdk.TextContent:
			parts = append(parts, b.Text)
		case *sdk.ImageContent:
			parts = append(parts, notShown(b.MIMEType, b.Data))
		case *sdk.AudioContent:
			parts = append(parts, notShown(b.MIMEType, b.Data))
		case *sdk.ResourceLink:
			parts = append(parts, fmt.Sprintf("[resource %s]", b.URI))
		case *sdk.EmbeddedResource:
			switch resource := b.Resource; {
			case resource == nil:
			case resource.Blob != nil:
				parts = append(parts, notShown(resource.URI, resource.Blob))
			default:
				parts = append(parts, resource.Text)
			}
		}
	}
	if result.StructuredContent != nil && !isRepeatedIn(parts, result.StructuredContent) {
		var exact struct{ StructuredContent json.RawMessage }
		_ = json.Unmarshal(raw, &exact) // the SDK has decoded it already
		parts = append(parts, string(exact.StructuredContent))
	}
	return strings.Join(parts, "\n")
}

func notShown(what string, data []byte) string {
	return fmt.Sprintf("[%s, %d bytes, not shown]", what, len(data))
}

// isRepeatedIn reports whether one of the texts says all that a structured result does.
func isRepeatedIn(texts []string, structured any) bool {
	forms := []any{structured}
	// Server libraries wrap a plain value in an object of one member, such as {"result": "text"}.
	if object, ok := structured.(map[string]any); ok && len(object) == 1 {
		for _, value := range object {
			forms = append(forms, value)
		}
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		var decoded any
		isJSON := json.Unmarshal([]byte(text), &decoded) == nil
		return slices.ContainsFunc(forms, func(form any) bool {
			return reflect.DeepEqual(form, text) || (isJSON && reflect.DeepEqual(form, decoded))
		})
	})
}
