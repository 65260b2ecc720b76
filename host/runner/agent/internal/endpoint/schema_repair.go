package endpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// wantsPlainSchemas is a quirk of every API. Servers refuse a whole request for one valid
// schema: Anthropic for a property's name, OpenAI for an array without items, and Gemini for a list of types.
var wantsPlainSchemas = &Quirk{
	Remedy: "the tools' schemas are sent in a plainer form",
	Level:  slog.LevelDebug,
}

// Schema returns a tool's schema as this model takes it.
func (q Quirks) Schema(schema json.RawMessage) json.RawMessage {
	schema = ObjectSchema(schema)
	if !q.Has(wantsPlainSchemas) {
		return schema
	}
	return aliases{}.repair(schema, maxSchemaDepth)
}

// restoreNames gives the arguments of calls the names that their tools know.
func restoreNames(calls []event.Call, tools []agent.ToolSpec) {
	for _, tool := range tools {
		for i := range calls {
			if calls[i].Tool == tool.Name {
				calls[i].Args = restoredArguments(calls[i].Args, tool.Schema)
			}
		}
	}
}

func restoredArguments(args event.JSON, schema json.RawMessage) event.JSON {
	renamed := aliases{}
	renamed.repair(ObjectSchema(schema), maxSchemaDepth)
	var pairs []string
	for alias, name := range renamed {
		// An alias holds a checksum, so wherever the arguments have it as a whole string, it stands for the name.
		pairs = append(pairs, string(encode(alias)), string(encode(name)))
	}
	return event.JSON(strings.NewReplacer(pairs...).Replace(string(args)))
}

// maxSchemaDepth bounds the work of a repair. No server takes a schema that is nested this deep.
const maxSchemaDepth = 64

// The keywords that hold schemas.
var (
	holdsSchemas = []string{
		"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "unevaluatedProperties",
		"anyOf", "oneOf", "allOf", "not", "if", "then", "else",
	}
	holdsNamedSchemas = []string{"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
)

// aliases has the real name of each property that a repair has renamed.
type aliases map[string]string

// repair returns a schema, or a list of them, in a form that every server takes. One that needs no change keeps its bytes.
func (a aliases) repair(data json.RawMessage, depth int) json.RawMessage {
	var list []json.RawMessage
	switch {
	case depth == 0:
		return data
	case json.Unmarshal(data, &list) == nil && list != nil:
		changed := false
		for i, element := range list {
			list[i] = a.repair(element, depth-1)
			changed = changed || !bytes.Equal(list[i], element)
		}
		if changed {
			return encode(list)
		}
		return data
	}
	return edit(data, func(schema Object) {
		splitTypes(schema)
		if schema.Text("type") == "array" && schema["items"] == nil {
			schema["items"] = json.RawMessage(`{}`)
		}
		a.renameProperties(schema)
		for _, keyword := range holdsSchemas {
			if inner, present := schema[keyword]; present {
				schema[keyword] = a.repair(inner, depth-1)
			}
		}
		for _, keyword := range holdsNamedSchemas {
			if named, present := schema[keyword]; present {
				schema[keyword] = a.repairEach(named, depth-1)
			}
		}
	})
}

func (a aliases) repairEach(named json.RawMessage, depth int) json.RawMessage {
	return edit(named, func(schemas Object) {
		for name, schema := range schemas {
			schemas[name] = a.repair(schema, depth)
		}
	})
}

// edit returns an object after a change. If nothing changed, it returns data, whose members keep their order.
func edit(data json.RawMessage, change func(Object)) json.RawMessage {
	before := objectOf(data)
	after := maps.Clone(before)
	change(after)
	if maps.EqualFunc(before, after, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) }) {
		return data
	}
	return encode(after)
}

// splitTypes replaces a list of types by its one type, or by alternatives. Null is dropped from among others.
func splitTypes(schema Object) {
	var types []string
	if json.Unmarshal(schema["type"], &types) != nil || len(types) == 0 {
		return
	}
	var alternatives []Object
	for _, name := range types {
		if name != "null" || len(types) == 1 {
			alternatives = append(alternatives, Object{"type": encode(name)})
		}
	}
	delete(schema, "type")
	switch {
	case len(alternatives) == 1:
		schema["type"] = alternatives[0]["type"]
	case len(alternatives) > 1 && schema["anyOf"] == nil:
		for _, alternative := range alternatives {
			moveItems(schema, alternative)
		}
		schema["anyOf"] = encode(alternatives)
	}
}

// moveItems gives an alternative that is an array the items of the schema that it came from.
func moveItems(schema, alternative Object) {
	if items, present := schema["items"]; present && alternative.Text("type") == "array" {
		alternative["items"] = items
		delete(schema, "items")
	}
}

var (
	plainName      = lazyregexp.New(`^[a-zA-Z0-9_.-]{1,64}$`)
	notInPlainName = lazyregexp.New(`[^a-zA-Z0-9_]+`)
)

// aliasOf returns name if every server takes it, and otherwise a name that they do.
func (a aliases) aliasOf(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	const maxStemBytes = 55 // leaves room for the checksum
	alias := fmt.Sprintf("%s_%08x", event.Cut(notInPlainName.ReplaceAllString(name, "_"), maxStemBytes), crc32.ChecksumIEEE([]byte(name)))
	a[alias] = name
	return alias
}

// renameProperties tells the model each property's real name in its description, since "Sent<" and "Sent>" get like aliases.
func (a aliases) renameProperties(schema Object) {
	if properties, present := schema["properties"]; present {
		schema["properties"] = edit(properties, func(renamed Object) {
			for name, property := range maps.Clone(renamed) {
				alias := a.aliasOf(name)
				if alias == name {
					continue
				}
				described := objectOf(property)
				described.SetText("description", strings.TrimSpace(fmt.Sprintf("Stands for %q. %s", name, described.Text("description"))))
				delete(renamed, name)
				renamed[alias] = encode(described)
			}
		})
	}
	var required []string
	_ = json.Unmarshal(schema["required"], &required) // what is no list of names stays as it is
	for i, name := range required {
		if required[i] = a.aliasOf(name); required[i] != name {
			schema["required"] = encode(required)
		}
	}
}
