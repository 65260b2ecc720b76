package endpoint

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// topLevelRules are the keywords that OpenAI and Anthropic refuse at the top of a tool's schema.
var topLevelRules = []string{"allOf", "anyOf", "oneOf", "not", "enum"}

// ObjectSchema returns a tool's schema in a form that every API takes: an object
// with properties. One refused schema would fail every request of the session.
//
// The properties of top-level alternatives are offered together, and the rules
// that they came from move to the description, where the model can still read them.
func ObjectSchema(schema json.RawMessage) json.RawMessage {
	if isPlainObject(MembersOf(Verbatim(schema))) {
		return schema
	}
	root := objectOf(schema)
	rules := Object{}
	for _, keyword := range topLevelRules {
		if rule, present := root[keyword]; present {
			rules[keyword] = rule
		}
	}

	choices := map[string][]json.RawMessage{}
	collectProperties(root, root, choices, map[string]bool{})
	properties := objectOf(root["properties"])
	for name, schemas := range choices {
		switch {
		case properties[name] != nil:
		case len(schemas) == 1:
			properties[name] = schemas[0]
		default:
			properties[name] = encode(map[string][]json.RawMessage{"anyOf": schemas})
		}
	}
	if len(rules) > 0 {
		maps.DeleteFunc(root, func(keyword string, _ json.RawMessage) bool { return rules[keyword] != nil })
		description := root.Text("description") + " The arguments must also match this schema: " + string(encode(rules))
		root.SetText("description", strings.TrimSpace(description))
	}
	root.SetText("type", "object")
	root["properties"] = encode(properties)
	return encode(root)
}

func isPlainObject(schema Members) bool {
	hasRules := slices.ContainsFunc(topLevelRules, func(keyword string) bool { return schema.Get(keyword) != "" })
	return !hasRules && schema.Text("type") == "object" && schema.Get("properties") != ""
}

// collectProperties adds the properties of the alternatives at the top of schema to choices.
func collectProperties(root, schema Object, choices map[string][]json.RawMessage, followed map[string]bool) {
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		var alternatives []Object
		_ = json.Unmarshal(schema[keyword], &alternatives) // what is not an object has no properties
		for _, alternative := range alternatives {
			if reference := alternative.Text("$ref"); reference != "" && !followed[reference] {
				followed[reference] = true
				alternative = resolve(root, reference)
			}
			for name, property := range objectOf(alternative["properties"]) {
				isSame := func(other json.RawMessage) bool { return string(other) == string(property) }
				if !slices.ContainsFunc(choices[name], isSame) {
					choices[name] = append(choices[name], property)
				}
			}
			collectProperties(root, alternative, choices, followed)
		}
	}
}

// resolve follows a reference such as "#/$defs/Name". One that leads elsewhere gives an empty schema.
func resolve(root Object, reference string) Object {
	target := root
	for name := range strings.SplitSeq(strings.TrimPrefix(reference, "#/"), "/") {
		target = objectOf(target[name])
	}
	return target
}

// objectOf returns an empty object for data that is not one.
func objectOf(data json.RawMessage) Object {
	var object Object
	if json.Unmarshal(data, &object) != nil || object == nil {
		return Object{}
	}
	return object
}

// encode is for values that were decoded from JSON, and so cannot fail to encode.
func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
