package jsontype

import (
	"encoding/json"
	"testing"
)

func TestNest(t *testing.T) {
	for schema, want := range map[string]string{
		``:                             `{}`,
		`true`:                         `{}`,
		`{"maximum":9007199254740993}`: `{"maximum":9007199254740993}`,
		`{"items":{"$ref":"#"}}`:       `{"items":{"$ref":"#/v"}}`,
		`{"const":{"$ref":"#/x"}}`:     `{"const":{"$ref":"#/x"}}`,
		`{"$ref":"#anchor"}`:           `{"$ref":"#anchor"}`,
		`{"properties":{"const":{"anyOf":[{"$ref":"#/$defs/x"}]}}}`: `{"properties":{"const":{"anyOf":[{"$ref":"#/v/$defs/x"}]}}}`,
		`{"$id":"urn:a","$schema":"s","$ref":"urn:a#/$defs/x"}`:     `{"$ref":"#/v/$defs/x"}`,
		`{"items":{"$id":"urn:b","$ref":"#/x"}}`:                    `{"items":{"$id":"urn:b","$ref":"#/x"}}`,
	} {
		if got := Nest(json.RawMessage(schema), "#/v"); string(got) != want {
			t.Errorf("Nest(%s) = %s; want %s", schema, got, want)
		}
	}
}
