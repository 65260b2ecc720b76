package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/runner/agent"
)

const maxInstructionBytes = 16 << 10

// serverTool is a tool as the model is offered it. Its Run is set for each session.
type serverTool struct {
	agent.Tool
	ownName string // the server's name for it
}

// offeredTools returns the tools that the operator has left on. They are sorted,
// so that a server which lists them in another order spoils no prompt cache.
func (e *entry) offeredTools(listed []listedTool, identity string) []serverTool {
	e.warnOfUnmatchedNames(listed)
	var tools []serverTool
	for _, tool := range listed {
		names := e.namesOf(tool)
		isIn := func(list []string) bool {
			return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(list, name) })
		}
		isEnabled := e.server.EnabledTools == nil || isIn(e.server.EnabledTools)
		if !isEnabled || isIn(e.server.DisabledTools) {
			continue
		}
		if tool.exact.Execution.TaskSupport == "required" {
			e.warnOnce("an MCP tool is left out, because it runs only as a task", tool.Name)
			continue
		}
		tools = append(tools, serverTool{ownName: tool.Name, Tool: agent.Tool{
			ToolSpec: agent.ToolSpec{Name: toolName(e.name, tool.Name), Description: e.cfg.Secrets.Redact(tool.Description), Schema: tool.schema()},
			Source:   identity,
			ReadOnly: tool.Annotations != nil && tool.Annotations.ReadOnlyHint,
			// A server's own idempotentHint is not enough to risk a second effect.
			Idempotent: isIn(e.server.IdempotentTools),
			SameEffect: e.sameEffect(tool),
			Silence:    cmp.Or(e.server.Timeout, e.cfg.CallTimeout),
		}})
	}
	slices.SortStableFunc(tools, func(a, b serverTool) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(tools, func(a, b serverTool) bool { return a.Name == b.Name })
}

// namesOf returns the ways in which a setting can name a tool, the most exact first.
func (e *entry) namesOf(tool listedTool) []string {
	return []string{tool.Name, toolName(e.name, tool.Name), "*"}
}

// warnOfUnmatchedNames reports the names in the server's settings that are no tool's, since a misspelt one would restrict nothing.
func (e *entry) warnOfUnmatchedNames(listed []listedTool) {
	known := map[string]bool{"*": true}
	for _, tool := range listed {
		for _, name := range e.namesOf(tool) {
			known[name] = true
		}
	}
	check := func(setting string, names []string) {
		for _, name := range names {
			if !known[name] {
				e.warnOnce("a name in "+setting+" matches no tool of the MCP server: write it exactly as the server does", name)
			}
		}
	}
	check("disabledTools", e.server.DisabledTools)
	check("enabledTools", e.server.EnabledTools)
	check("idempotentTools", e.server.IdempotentTools)
	check("sameEffect", slices.Sorted(maps.Keys(e.server.SameEffect)))
}

// sameEffect returns the arguments that the operator has said identify a tool's effect.
func (e *entry) sameEffect(tool listedTool) []string {
	for _, name := range e.namesOf(tool) {
		arguments, isStated := e.server.SameEffect[name]
		if !isStated {
			continue
		}
		var schema struct{ Properties map[string]json.RawMessage }
		_ = json.Unmarshal(tool.schema(), &schema) // a tool that names no properties may take any
		for _, argument := range arguments {
			if len(schema.Properties) > 0 && schema.Properties[argument] == nil {
				e.warnOnce("sameEffect names an argument that the MCP tool does not have", tool.Name+"."+argument)
			}
		}
		return arguments
	}
	return nil
}

// schema gives a tool without properties an empty set of them, because some
// model endpoints would refuse the whole request over it.
func (t listedTool) schema() json.RawMessage {
	stated := t.exact.InputSchema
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

// instructions returns what the model is told of a server's own instructions.
func (e *entry) instructions(stated string) string {
	text := strings.TrimSpace(stated)
	if text == "" {
		return ""
	}
	text = fold.Clean(e.cfg.Secrets.Redact(text), maxInstructionBytes)
	return fmt.Sprintf("The server of the tools named %s%s* gives these instructions for them:\n%s", toolPrefix(e.name), separator, text)
}
