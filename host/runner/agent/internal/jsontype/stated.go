package jsontype

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// enumShape is that of a type T with the method Enum() []T.
type enumShape struct {
	shape
	values []json.RawMessage
}

// withEnum narrows s to the values that t lists, if it lists any.
func withEnum(t reflect.Type, s shape) (shape, error) {
	method := reflect.New(t).MethodByName("Enum")
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 || method.Type().Out(0) != reflect.SliceOf(t) {
		return s, nil
	}
	enum := enumShape{shape: s}
	for _, value := range method.Call(nil)[0].Seq2() {
		text, err := json.Marshal(value.Addr().Interface())
		if err != nil {
			return nil, fmt.Errorf("the Enum of %v: %w", t, err)
		}
		enum.values = append(enum.values, text)
	}
	if len(enum.values) == 0 {
		return nil, fmt.Errorf("the Enum of %v lists no value", t)
	}
	return enum, nil
}

func (s enumShape) schema(defs *definitions) schema {
	return s.shape.schema(defs).with("enum", s.values)
}

func (s enumShape) read(in input, to reflect.Value) error {
	if s.shape.read(in, to) == nil {
		text, _ := json.Marshal(to.Addr().Interface())
		if slices.ContainsFunc(s.values, func(value json.RawMessage) bool { return bytes.Equal(value, text) }) {
			return nil
		}
	}
	list, _ := json.Marshal(s.values)
	return in.mustBe(fmt.Sprintf("one of %.1000s", list))
}

type schemaStater interface{ JSONSchema() json.RawMessage }

// statedShape is that of a type which gives its own schema. A value is checked against that, and then read as usual.
type statedShape struct {
	shape
	name      string
	document  json.RawMessage
	validator *jsonschema.Schema
}

// withStatedSchema puts s under the schema that t states, if it states one.
func withStatedSchema(t reflect.Type, s shape) (shape, error) {
	document := statedBy(t)
	if document == nil {
		return s, nil
	}
	// Go promotes the method of an embedded type, whose schema says nothing of the fields beside it.
	if _, isPlainStruct := s.(structShape); isPlainStruct {
		for embedded := range t.Fields() {
			if !embedded.Anonymous || !bytes.Equal(statedBy(withoutPointer(embedded.Type)), document) {
				continue
			}
			if key, _ := jsonTag(embedded); key != "" && embedded.IsExported() {
				return s, nil
			}
			return nil, fmt.Errorf("%v embeds %v, which states its own schema: make that a named field, or state a schema for the whole", t, embedded.Type)
		}
	}
	validator, err := compile(document)
	if err != nil {
		return nil, fmt.Errorf("the JSONSchema of %v must be a schema with no outside reference: %w", t, err)
	}
	return &statedShape{shape: s, name: t.Name(), document: document, validator: validator}, nil
}

// statedBy returns the schema that t states, or nil. A method that comes through an embedded pointer cannot be called on a zero value, and states none.
func statedBy(t reflect.Type) (document json.RawMessage) {
	if implements[schemaStater](t) {
		_ = recovering(func() error {
			document = as[schemaStater](reflect.New(t).Elem()).JSONSchema()
			return nil
		})
	}
	return document
}

func compile(document json.RawMessage) (*jsonschema.Schema, error) {
	const name = "refold:///stated.json"
	decoded, err := jsonschema.UnmarshalJSON(bytes.NewReader(document))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(name, decoded); err != nil {
		return nil, err
	}
	return compiler.Compile(name)
}

func (s *statedShape) schema(defs *definitions) schema {
	if !bytes.Contains(s.document, []byte(`"$ref"`)) {
		return nest(s.document, "#")
	}
	return defs.refer(s, s.name, func(pointer string) schema { return nest(s.document, pointer) })
}

func (s *statedShape) read(in input, to reflect.Value) error {
	if !in.underStatedSchema {
		value, _ := jsonschema.UnmarshalJSON(bytes.NewReader(in.json())) // it was parsed as JSON
		if err := s.validator.Validate(value); err != nil {
			return Explain(err)
		}
	}
	in.underStatedSchema = true
	return s.shape.read(in, to)
}
