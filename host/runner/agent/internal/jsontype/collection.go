package jsontype

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// nullable is a pointer, a slice or a map, whose nil is null.
type nullable struct{ shape }

func (s nullable) schema(defs *definitions) schema { return s.shape.schema(defs).orNull() }

func (s nullable) read(in input, to reflect.Value) error {
	if in.kind() == kindNull {
		return nil
	}
	return s.shape.read(in, to)
}

type pointerShape struct{ target shape }

func (s pointerShape) schema(defs *definitions) schema { return s.target.schema(defs) }

func (s pointerShape) read(in input, to reflect.Value) error {
	to.Set(reflect.New(to.Type().Elem()))
	return s.target.read(in, to.Elem())
}

type sliceShape struct{ element shape }

func (s sliceShape) schema(defs *definitions) schema {
	return ofType("array").with("items", s.element.schema(defs))
}

func (s sliceShape) read(in input, to reflect.Value) error {
	if in.kind() != kindArray {
		return in.mustBe("an array")
	}
	nodes := elements(in.node)
	to.Set(reflect.MakeSlice(to.Type(), len(nodes), len(nodes)))
	return readElements(s.element, in, nodes, to)
}

type arrayShape struct {
	element shape
	length  int
}

func (s arrayShape) schema(defs *definitions) schema {
	return sliceShape{s.element}.schema(defs).with("minItems", s.length).with("maxItems", s.length)
}

func (s arrayShape) read(in input, to reflect.Value) error {
	if in.kind() != kindArray {
		return in.mustBe("an array")
	}
	nodes := elements(in.node)
	if len(nodes) != s.length {
		return refuse("must have %d elements, and had %d", s.length, len(nodes))
	}
	return readElements(s.element, in, nodes, to)
}

func readElements(element shape, in input, nodes []*hujson.Value, to reflect.Value) error {
	for i, node := range nodes {
		if err := element.read(in.at(node), to.Index(i)); err != nil {
			return underIndex(i, err)
		}
	}
	return nil
}

type mapShape struct{ key, value shape }

func (b builder) mapOf(t reflect.Type) (shape, error) {
	key, err := b.keyOf(t.Key())
	if err != nil {
		return nil, err
	}
	value, err := b.shapeOf(t.Elem())
	return nullable{mapShape{key, value}}, err
}

// keyOf returns the shape of a map's key, which is always read from a string.
func (b builder) keyOf(t reflect.Type) (key shape, err error) {
	zero := reflect.Zero(t)
	isInteger := zero.CanInt() || zero.CanUint()
	switch {
	case implements[encoding.TextUnmarshaler](t) && implements[json.Unmarshaler](t):
		return textShape{}, nil // its JSON may be no string
	case implements[encoding.TextUnmarshaler](t):
		return b.shapeOf(t)
	case !isInteger && t.Kind() != reflect.String:
		return nil, fmt.Errorf("JSON cannot fill a map whose keys are %v: use strings, integers or a type with UnmarshalText", t)
	case implements[json.Unmarshaler](t) || t == reflect.TypeFor[json.Number](): // neither counts in a key
		key = scalarOf(t)
	default:
		key, err = b.shapeOf(t)
	}
	if isInteger {
		key = quotedShape{key}
	}
	return key, err
}

func (s mapShape) schema(defs *definitions) schema {
	object := ofType("object").with("additionalProperties", s.value.schema(defs))
	if key := s.key.schema(defs); len(key) > 1 { // it says more than that a key is a string
		object = object.with("propertyNames", key)
	}
	return object
}

func (s mapShape) read(in input, to reflect.Value) error {
	if in.kind() != kindObject {
		return in.mustBe("an object")
	}
	to.Set(reflect.MakeMap(to.Type()))
	for name, node := range members(in.node) {
		key, value := reflect.New(to.Type().Key()).Elem(), reflect.New(to.Type().Elem()).Elem()
		if err := s.key.read(in.at(&hujson.Value{Value: hujson.String(name)}), key); err != nil {
			return refuse("cannot have the key %.80q: %v", name, err)
		}
		if to.MapIndex(key).IsValid() {
			return repeatedKey(name)
		}
		if err := s.value.read(in.at(node), value); err != nil {
			return underKey(name, err)
		}
		to.SetMapIndex(key, value)
	}
	return nil
}

func repeatedKey(name string) error { return underKey(name, refuse("is given twice")) }

// anyShape is that of an empty interface.
type anyShape struct{}

func (anyShape) schema(*definitions) schema { return schema{} }

func (s anyShape) read(in input, to reflect.Value) error {
	var value any
	var err error
	switch in.kind() {
	case kindNull:
		return nil
	case kindTrue, kindFalse:
		value = in.kind() == kindTrue
	case kindString:
		value = in.text()
	case kindNumber:
		value = untypedNumber(in.text())
	case kindArray:
		value, err = readAs[[]any](sliceShape{s}, in)
	case kindObject:
		value, err = readAs[map[string]any](mapShape{stringShape{}, s}, in)
	}
	to.Set(reflect.ValueOf(value))
	return err
}

// untypedNumber returns a float64, as encoding/json does, unless that would
// overflow or change an integer such as an id. It then returns a [json.Number].
func untypedNumber(text string) any {
	number, err := strconv.ParseFloat(text, 64)
	isInteger := !strings.ContainsAny(text, ".eE")
	if err != nil || isInteger && strconv.FormatFloat(number, 'f', -1, 64) != text {
		return json.Number(text)
	}
	return number
}

func readAs[T any](s shape, in input) (T, error) {
	var value T
	err := s.read(in, reflect.ValueOf(&value).Elem())
	return value, err
}
