// Package jsontype gives a Go type a JSON Schema, and reads the values that a model writes for it.
//
// Both come from one tree of shapes, which follows the rules of encoding/json. So
// what fits the schema arrives whole, and what encoding/json writes fits the schema.
//
// Reading is stricter than encoding/json wherever that would lose something in
// silence: it refuses a key that is unknown, repeated or in the wrong case, and an array of the
// wrong length. It also takes two habits of models: 25.0 for an integer, and null for an optional field.
package jsontype

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"
)

// Type is the JSON form of T. It is safe for concurrent use.
type Type[T any] struct {
	root   shape
	schema json.RawMessage
}

// For returns the form of T, or an error that names the part of T which JSON cannot fill.
// A whole value is never null, even if T is a pointer, a map or a slice.
func For[T any]() (*Type[T], error) {
	return newType[T](func(s schema) (schema, error) { return s, nil })
}

// ForObject is [For] for a type whose values must be JSON objects, as a tool's arguments are.
func ForObject[T any]() (*Type[T], error) {
	return newType[T](func(s schema) (schema, error) {
		if !s.allowsObjects() {
			return nil, fmt.Errorf("a tool's input must be a struct or a map, and %v is neither", reflect.TypeFor[T]())
		}
		s = s.with("type", "object")
		if s.get("properties") == nil {
			s = s.with("properties", schema{}) // some endpoints refuse an object without them
		}
		return s, nil
	})
}

func newType[T any](finish func(schema) (schema, error)) (*Type[T], error) {
	root, err := builder{}.shapeOf(reflect.TypeFor[T]())
	if err != nil {
		return nil, err
	}
	root = neverNull(root)
	document, err := finish(documentOf(root))
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(document)
	return &Type[T]{root: root, schema: text}, err
}

// Schema returns the JSON Schema of T. The caller must not change it.
func (t *Type[T]) Schema() json.RawMessage { return t.schema }

// Read returns the value that text holds. Its error tells a model what to mend, and where.
func (t *Type[T]) Read(text []byte) (T, error) {
	node, err := parse(text)
	if err != nil {
		return *new(T), err
	}
	return readAs[T](t.root, input{node: node})
}

// Respell checks text as Read does, and returns it with its integers in plain digits, so that encoding/json can read it too.
func (t *Type[T]) Respell(text []byte) ([]byte, error) {
	node, err := parse(text)
	if err != nil {
		return nil, err
	}
	_, err = readAs[T](t.root, input{node: node})
	return node.Pack(), err
}

// parse returns the syntax tree of text, which keeps the order of keys, their repeats, and each number's digits.
func parse(text []byte) (*hujson.Value, error) {
	if !json.Valid(text) { // hujson alone would take comments, and any depth
		return nil, errors.New("the value is not JSON")
	}
	node, err := hujson.Parse(text)
	return &node, err
}

// shape is how one Go type appears in JSON.
type shape interface {
	// schema describes what read takes. It adds to defs whatever it refers to.
	schema(defs *definitions) schema
	// read stores in's value in to, which is addressable and zero. Its error is a [*refusal].
	read(in input, to reflect.Value) error
}

// input is a value that is being read, with what the values around it have settled.
type input struct {
	node *hujson.Value
	// underStatedSchema says that an enclosing type's own schema has accepted the value, and so decides what is required.
	underStatedSchema bool
	// underUnmarshaler says that an enclosing type's UnmarshalJSON will read the value, so this pass only checks it.
	underUnmarshaler bool
}

// at returns the input for a part of in's value.
func (in input) at(node *hujson.Value) input {
	in.node = node
	return in
}

// The kinds of a JSON value.
const (
	kindNull   hujson.Kind = 'n'
	kindTrue   hujson.Kind = 't'
	kindFalse  hujson.Kind = 'f'
	kindNumber hujson.Kind = '0'
	kindString hujson.Kind = '"'
	kindObject hujson.Kind = '{'
	kindArray  hujson.Kind = '['
)

func (in input) kind() hujson.Kind { return in.node.Value.Kind() }

// text returns a string's content, or another literal as it is written. It is "" for an object or an array.
func (in input) text() string {
	literal, _ := in.node.Value.(hujson.Literal)
	if in.kind() == kindString {
		literal, _ = jsontext.AppendUnquote(nil, literal) // It replaces what is not UTF-8, as encoding/json does.
	}
	return string(literal)
}

// json returns the value as it is written.
func (in input) json() []byte { return hujson.Value{Value: in.node.Value}.Pack() }

// members yields the keys and values of an object, and nothing for any other value.
func members(node *hujson.Value) iter.Seq2[string, *hujson.Value] {
	return func(yield func(string, *hujson.Value) bool) {
		object, ok := node.Value.(*hujson.Object)
		for i := 0; ok && i < len(object.Members); i++ {
			ok = yield(input{node: &object.Members[i].Name}.text(), &object.Members[i].Value)
		}
	}
}

// elements returns those of an array, and none for any other value.
func elements(node *hujson.Value) []*hujson.Value {
	var nodes []*hujson.Value
	if array, ok := node.Value.(*hujson.Array); ok {
		for i := range array.Elements {
			nodes = append(nodes, &array.Elements[i])
		}
	}
	return nodes
}
