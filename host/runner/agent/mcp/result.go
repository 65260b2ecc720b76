package mcp

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/eventlog/event"
)

// imageTypes are those that model APIs take. Any other would have them refuse the request.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// outputOf renders a tool's result as text, and returns the images that go with it. raw is the same result as its server wrote it.
func outputOf(result *sdk.CallToolResult, raw json.RawMessage) (text string, images []event.Image) {
	var parts []string
	addBinary := func(name, mediaType string, data []byte) {
		fate := "not shown"
		mediaType = strings.ToLower(mediaType)
		if !result.IsError && len(data) > 0 && slices.Contains(imageTypes, mediaType) {
			fate = "attached"
			images = append(images, event.Image{MediaType: mediaType, Data: data})
		}
		parts = append(parts, fmt.Sprintf("[%s, %d bytes, %s]", name, len(data), fate))
	}
	for _, block := range result.Content {
		switch b := block.(type) {
		case *sdk.TextContent:
			parts = append(parts, b.Text)
		case *sdk.ImageContent:
			addBinary(b.MIMEType, b.MIMEType, b.Data)
		case *sdk.AudioContent:
			addBinary(b.MIMEType, b.MIMEType, b.Data)
		case *sdk.ResourceLink:
			parts = append(parts, fmt.Sprintf("[resource %s]", b.URI))
		case *sdk.EmbeddedResource:
			switch resource := b.Resource; {
			case resource == nil:
			case resource.Blob != nil:
				addBinary(resource.URI, resource.MIMEType, resource.Blob)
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
	return strings.Join(parts, "\n"), images
}

// progressText renders a report of progress, as in "Copying (3 of 10)".
func progressText(report sdk.ProgressNotificationParams) string {
	number := func(n float64) string { return humanize.FtoaWithDigits(n, 2) }
	count := number(report.Progress)
	if report.Total > 0 {
		count += " of " + number(report.Total)
	}
	switch {
	case report.Message == "":
		return count
	case report.Total > 0:
		return fmt.Sprintf("%s (%s)", report.Message, count)
	}
	return report.Message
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
