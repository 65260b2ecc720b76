package jsontype

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
)

// textShape is that of a type with UnmarshalText, such as a UUID.
type textShape struct{}

func (textShape) schema(*definitions) schema { return ofType("string") }

func (textShape) read(in input, to reflect.Value) error {
	if in.kind() != kindString {
		return in.mustBe("a string")
	}
	return in.refuseFor(recovering(func() error { return as[encoding.TextUnmarshaler](to).UnmarshalText([]byte(in.text())) }))
}

// unmarshalerShape is that of a type with UnmarshalJSON, which has the last word on a value.
// What it takes cannot be read from its code, so unless it states a schema, the one that it is given is a guess:
//
//   - A struct that is written as its fields is described by them. Its method usually adds defaults or checks.
//   - A type that also has a text form, and is written as a string, is a string. Decimals are such.
//   - Any other takes any value.
type unmarshalerShape struct {
	fields shape // set in the first case
	isText bool
}

func (b builder) unmarshalerOf(t reflect.Type) shape {
	var written any // what encoding/json makes of t's zero value, or nil
	_ = recovering(func() error {
		text, _ := json.Marshal(reflect.New(t).Interface())
		return json.Unmarshal(text, &written)
	})
	object, isObject := written.(map[string]any)
	if isObject && t.Kind() == reflect.Struct && takesObjects(t) {
		trial := maps.Clone(b) // a failure leaves shapes that are half made
		if fields, err := trial.structOf(t); err == nil && fields.(structShape).describes(object) {
			maps.Copy(b, trial)
			return unmarshalerShape{fields: fields}
		}
	}
	_, isString := written.(string)
	return unmarshalerShape{isText: isString && implements[encoding.TextUnmarshaler](t)}
}

// takesObjects reports whether t's UnmarshalJSON gets past the type of an object, whatever it then makes of an empty one.
func takesObjects(t reflect.Type) bool {
	err := recovering(func() error { return as[json.Unmarshaler](reflect.New(t).Elem()).UnmarshalJSON([]byte("{}")) })
	_, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
	return !wrongType
}

// describes reports whether the struct has fields, and object has its required keys and no others but its optional ones.
func (s structShape) describes(object map[string]any) bool {
	known := 0
	for _, f := range s.fields {
		if _, present := object[f.key]; present {
			known++
		} else if !f.optional {
			return false
		}
	}
	return len(s.fields) > 0 && known == len(object)
}

func (s unmarshalerShape) schema(defs *definitions) schema {
	switch {
	case s.fields != nil:
		return s.fields.schema(defs)
	case s.isText:
		return ofType("string")
	}
	return schema{}
}

func (s unmarshalerShape) read(in input, to reflect.Value) error {
	if s.isText && in.kind() == kindNull {
		return in.mustBe("a string") // by convention UnmarshalJSON would leave the zero value, and say nothing
	}
	if s.fields != nil && !in.underStatedSchema {
		check := in
		check.underUnmarshaler = true
		if err := s.fields.read(check, reflect.New(to.Type()).Elem()); err != nil || in.underUnmarshaler {
			return err
		}
	}
	return in.refuseFor(recovering(func() error { return as[json.Unmarshaler](to).UnmarshalJSON(in.json()) }))
}

// refuseFor restates the error of a type's own method, which may be nil.
func (in input) refuseFor(err error) error {
	if err == nil {
		return nil
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok { // whose own words are about Go's types
		err := refuse("cannot be a JSON %.80s", mismatch.Value)
		if mismatch.Field != "" {
			return underKey(mismatch.Field, err)
		}
		return err
	}
	return refuse("cannot be %.80s: %.300v", in.json(), err)
}

// recovering calls a type's own method, whose panic on an odd value must not fail a whole turn.
func recovering(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return call()
}
