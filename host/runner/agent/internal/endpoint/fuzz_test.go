package endpoint

import (
	"encoding/json"
	"testing"
)

// An MCP server can send any schema, and a request that is not JSON would fail every turn.
func FuzzSchemaRepair(f *testing.F) {
	for _, seed := range []string{
		`{"type":"object","properties":{"a b":{"type":["array","null"]},"$c":true},"required":["a b"]}`,
		`{"anyOf":[{"$ref":"#/$defs/a"},{"$ref":"#"}],"$defs":{"a":{"allOf":[{"$ref":"#/$defs/a"}],"properties":{"x":{"items":[{}]}}}}}`,
		`null`, `{"properties":[],"type":[],"required":3}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, schema []byte) {
		if !json.Valid(schema) {
			return
		}
		var root map[string]json.RawMessage
		repaired := aliases{}.repair(ObjectSchema(schema), maxSchemaDepth)
		if err := json.Unmarshal(repaired, &root); err != nil || root["type"] == nil {
			t.Fatalf("%s became %s (%v)", schema, repaired, err)
		}
	})
}
