package jsontype

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"time"
)

// builder derives shapes. It holds one for each type that it has met, which is how it finds recursion.
type builder map[reflect.Type]*typeShape

// typeShape stands for a type's shape, so that it can be referred to while it is being derived.
type typeShape struct {
	shape     // nil until then
	name      string
	recursive bool
}

func (s *typeShape) schema(defs *definitions) schema {
	if !s.recursive {
		return s.shape.schema(defs)
	}
	return defs.refer(s, s.name, func(string) schema { return s.shape.schema(defs) })
}

// neverNull returns root as the top of a document needs it: written in place, and without null.
func neverNull(root shape) shape {
	switch s := root.(type) {
	case *typeShape:
		return neverNull(s.shape)
	case nullable:
		return neverNull(s.shape)
	case pointerShape:
		return pointerShape{neverNull(s.target)}
	}
	return root
}

func (b builder) shapeOf(t reflect.Type) (shape, error) {
	if t.Name() == "" { // recursion always passes through a name
		return b.derive(t)
	}
	if known, met := b[t]; met {
		known.recursive = known.recursive || known.shape == nil
		return known, nil
	}
	s := &typeShape{name: t.Name()}
	b[t] = s
	derived, err := b.derive(t)
	s.shape = derived
	return s, err
}

// derive returns the way that t is read, narrowed by what t says of itself.
func (b builder) derive(t reflect.Type) (shape, error) {
	s, err := b.readerOf(t)
	if err != nil {
		return nil, err
	}
	if s, err = withEnum(t, s); err != nil {
		return nil, err
	}
	return withStatedSchema(t, s)
}

func (b builder) readerOf(t reflect.Type) (shape, error) {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return timeShape{}, nil
	case t == reflect.TypeFor[big.Int]():
		return bigIntShape{}, nil
	case t == reflect.TypeFor[json.Number]():
		return numberShape{}, nil
	case implements[json.Unmarshaler](t):
		return b.unmarshalerOf(t), nil
	case implements[encoding.TextUnmarshaler](t):
		return textShape{}, nil
	}
	return b.kindShapeOf(t)
}

// kindShapeOf returns the shape of t as if it had no methods.
func (b builder) kindShapeOf(t reflect.Type) (shape, error) {
	if scalar := scalarOf(t); scalar != nil {
		return scalar, nil
	}
	switch t.Kind() {
	case reflect.Struct:
		return b.structOf(t)
	case reflect.Map:
		return b.mapOf(t)
	case reflect.Pointer:
		target, err := b.shapeOf(t.Elem())
		return nullable{pointerShape{target}}, err
	case reflect.Array:
		element, err := b.shapeOf(t.Elem())
		return arrayShape{element, t.Len()}, err
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 && !writesItself(t.Elem()) {
			return nullable{bytesShape{}}, nil
		}
		element, err := b.shapeOf(t.Elem())
		return nullable{sliceShape{element}}, err
	case reflect.Interface:
		if t.NumMethod() == 0 {
			return anyShape{}, nil
		}
	}
	return nil, fmt.Errorf(`JSON cannot fill a %v: use another type, or leave it out with the tag json:"-"`, t)
}

// implements reports whether a variable of type t has the methods of I.
func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// as returns the methods of an addressable value whose type [implements] I.
func as[I any](value reflect.Value) I { return value.Addr().Interface().(I) }

func writesItself(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}
