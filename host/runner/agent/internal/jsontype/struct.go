package jsontype

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

type structShape struct{ fields []field }

// field is a field of a struct, or of a struct that it embeds, which has a key in JSON.
type field struct {
	key         string
	index       []int // as for [reflect.Value.FieldByIndex]
	tagged      bool  // its tag gives the key
	optional    bool
	description string
	shape       shape
}

func (b builder) structOf(t reflect.Type) (shape, error) {
	fields := visibleFields(t)
	for i := range fields {
		f := &fields[i]
		var err error
		if f.shape, err = b.fieldShapeOf(t, f); err != nil {
			return nil, fmt.Errorf("field %s: %w", t.FieldByIndex(f.index).Name, err)
		}
	}
	return structShape{fields}, nil
}

// tagOfSettings matches the jsonschema tags of other libraries, such as "minimum=1".
var tagOfSettings = regexp.MustCompile(`^\S*=`)

func (b builder) fieldShapeOf(owner reflect.Type, f *field) (shape, error) {
	if tagOfSettings.MatchString(f.description) {
		return nil, errors.New("a jsonschema tag is a description: for a rule, give the field's type an Enum or a JSONSchema method")
	}
	for depth := range f.index {
		if step := owner.FieldByIndex(f.index[:depth+1]); !step.IsExported() && step.Type.Kind() == reflect.Pointer {
			return nil, fmt.Errorf("JSON cannot fill the embedded %v: export that type, or embed it by value", step.Type)
		}
	}
	declared := owner.FieldByIndex(f.index)
	if !declared.IsExported() { // an embedded struct with a tag, whose methods reflection cannot call
		return b.kindShapeOf(declared.Type)
	}
	target := withoutPointer(declared.Type)
	_, options := jsonTag(declared)
	if !slices.Contains(options, "string") || scalarOf(target) == nil || writesItself(target) || implements[encoding.TextUnmarshaler](target) {
		return b.shapeOf(declared.Type)
	}
	scalar, err := b.shapeOf(target)
	if target != declared.Type {
		return nullable{pointerShape{quotedShape{scalar}}}, err
	}
	return quotedShape{scalar}, err
}

func (s structShape) schema(defs *definitions) schema {
	properties := schema{}
	var required []string
	for _, f := range s.fields {
		properties = append(properties, member{f.key, f.shape.schema(defs).described(f.description)})
		if !f.optional {
			required = append(required, f.key)
		}
	}
	object := ofType("object").with("properties", properties)
	if len(required) > 0 {
		object = object.with("required", required)
	}
	return object.with("additionalProperties", false)
}

func (s structShape) read(in input, to reflect.Value) error {
	if in.kind() != kindObject {
		return in.mustBe("an object")
	}
	given := make([]bool, len(s.fields))
	for key, node := range members(in.node) {
		i := s.indexOf(key)
		switch {
		case i < 0:
			return underKey(key, s.unknownKey(key))
		case given[i]:
			return repeatedKey(key)
		}
		given[i] = true
		if err := s.fields[i].read(in.at(node), to); err != nil {
			return underKey(key, err)
		}
	}
	for i, f := range s.fields {
		if !given[i] && !f.optional && !in.underStatedSchema {
			return underKey(f.key, refuse("is required"))
		}
	}
	return nil
}

func (s structShape) indexOf(key string) int {
	return slices.IndexFunc(s.fields, func(f field) bool { return f.key == key })
}

// unknownKey refuses a key in the wrong case too. Whoever approves a call, and the
// guard against repeats, then see each argument under the one name that it has.
func (s structShape) unknownKey(key string) error {
	var keys []string
	for _, f := range s.fields {
		if strings.EqualFold(f.key, key) {
			return refuse("must be spelled %q", f.key)
		}
		keys = append(keys, f.key)
	}
	if len(keys) == 0 {
		return refuse("is not a field: there are none")
	}
	return refuse("is not a field: the fields are %s", strings.Join(keys, ", "))
}

// read fills the field in owner, and makes any embedded pointer on the way to it.
func (f field) read(in input, owner reflect.Value) error {
	to := owner
	for _, i := range f.index {
		if to.Kind() == reflect.Pointer {
			if to.IsNil() {
				to.Set(reflect.New(to.Type().Elem()))
			}
			to = to.Elem()
		}
		to = to.Field(i)
	}
	err := f.shape.read(in, to)
	if f.optional && in.kind() == kindNull {
		return nil // to a type that has no null of its own, it is how a model leaves the field out
	}
	return err
}
