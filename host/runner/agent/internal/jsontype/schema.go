package jsontype

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// schema is a JSON object that keeps its order, since a model writes fields in the order that it is shown them.
type schema []member

type member struct {
	name  string
	value any // a [json.RawMessage] if a type stated it
}

func ofType(name string) schema { return schema{{"type", name}} }

func (s schema) get(name string) any {
	if i := slices.IndexFunc(s, func(m member) bool { return m.name == name }); i >= 0 {
		return s[i].value
	}
	return nil
}

// with returns a copy of s in which name has the given value.
func (s schema) with(name string, value any) schema {
	s = slices.Clone(s)
	if i := slices.IndexFunc(s, func(m member) bool { return m.name == name }); i >= 0 {
		s[i].value = value
		return s
	}
	return append(s, member{name, value})
}

// described puts text before what this package has to say of a type, or in the place of what the type says of itself.
func (s schema) described(text string) schema {
	if text == "" {
		return s
	}
	if own, ok := s.get("description").(string); ok {
		text += " (" + own + ")"
	}
	return s.with("description", text)
}

func (s schema) orNull() schema {
	switch name := s.get("type").(type) {
	case []string:
		return s
	case string:
		if values, ok := s.get("enum").([]json.RawMessage); ok {
			s = s.with("enum", append(slices.Clip(values), json.RawMessage("null")))
		}
		return s.with("type", []string{"null", name})
	}
	if len(s) == 0 {
		return s
	}
	return schema{{"anyOf", []schema{s, ofType("null")}}}
}

func (s schema) allowsObjects() bool {
	types, _ := json.Marshal(s.get("type"))
	return s.get("type") == nil || bytes.Contains(types, []byte(`"object"`))
}

func (s schema) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(s))
	for i, m := range s {
		value, err := json.Marshal(m.value)
		if err != nil {
			return nil, err
		}
		members[i] = slices.Concat(hujson.String(m.name), []byte(":"), value)
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(","))), nil
}

// definitions are the schemas under a document's "$defs". Only those that must be referred to are there, since not every server follows a reference.
type definitions struct {
	pointers map[shape]string
	schemas  schema
}

var notInDefinitionName = regexp.MustCompile(`\W+`)

// refer returns a reference to the definition of s. The first time, define makes that for the place which pointer names.
func (d *definitions) refer(s shape, name string, define func(pointer string) schema) schema {
	if d.pointers[s] == "" {
		name = cmp.Or(notInDefinitionName.ReplaceAllString(name, "_"), "value")
		for d.schemas.get(name) != nil {
			name += "_"
		}
		d.pointers[s] = "#/$defs/" + name
		d.schemas = d.schemas.with(name, schema{}) // holds the name while define runs
		definition := define(d.pointers[s])
		d.schemas = d.schemas.with(name, definition)
	}
	return schema{{"$ref", d.pointers[s]}}
}

// documentOf returns the whole schema of root.
func documentOf(root shape) schema {
	switch s := root.(type) {
	case pointerShape:
		return documentOf(s.target)
	case *statedShape:
		return nest(s.document, "#")
	}
	defs := &definitions{pointers: map[shape]string{}}
	document := root.schema(defs)
	if len(defs.schemas) > 0 {
		document = document.with("$defs", defs.schemas)
	}
	return document
}

// Nest returns a schema as it must read at the place that pointer names in another.
func Nest(document json.RawMessage, pointer string) json.RawMessage {
	text, _ := json.Marshal(nest(document, pointer)) // it was parsed as JSON
	return text
}

func nest(document json.RawMessage, pointer string) schema {
	root, err := parse(document)
	if err != nil || root.Value.Kind() != kindObject {
		return schema{} // the schema is absent or a boolean, which few servers take
	}
	// Servers resolve a reference from the top of the parameters, whatever $id says.
	id := strings.TrimSuffix(idOf(root), "#")
	nested := schema{}
	for keyword, value := range members(root) {
		if keyword != "$id" && keyword != "$schema" {
			rebaseKeyword(keyword, value, id, pointer)
			nested = append(nested, member{keyword, json.RawMessage(value.Pack())})
		}
	}
	return nested
}

// rebase makes the references to the document called id start at pointer, in a schema or a list of them.
func rebase(node *hujson.Value, id, pointer string) {
	if own := idOf(node); own != "" && own[0] != '#' {
		return // a document of its own
	}
	for _, element := range elements(node) {
		rebase(element, id, pointer)
	}
	for keyword, value := range members(node) {
		rebaseKeyword(keyword, value, id, pointer)
	}
}

func rebaseKeyword(keyword string, value *hujson.Value, id, pointer string) {
	switch keyword {
	case "const", "default", "enum", "examples": // data, not schemas
	case "$ref":
		document, path, _ := strings.Cut(input{node: value}.text(), "#")
		if (document == "" || document == id) && (path == "" || path[0] == '/') {
			value.Value = hujson.String(pointer + path)
		}
	case "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties": // keyed by names, not keywords
		for _, named := range members(value) {
			rebase(named, id, pointer)
		}
	default:
		rebase(value, id, pointer)
	}
}

func idOf(node *hujson.Value) string {
	for keyword, value := range members(node) {
		if keyword == "$id" {
			return input{node: value}.text()
		}
	}
	return ""
}
