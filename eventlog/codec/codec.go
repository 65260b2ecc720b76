// Package codec maps Go structs to msgpack maps and back.
//
// It drives msgpack's primitives from the target type rather than from the
// input, because msgpack's own reflection trusts declared lengths and recurses
// as deep as the input asks. Here a length is checked against the bytes at
// hand, and depth is bounded by the type.
//
// A field's key is the name in its json tag. Zero fields are left out and
// unknown keys are skipped, so fields can be added to a stored type.
package codec

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// plan is how one Go type is stored.
type plan struct {
	kind   reflect.Kind
	binary bool // a slice or array of bytes
	enum   bool // the type implements Enum
	elem   *plan
	fields []field
}

type field struct {
	key      string
	packed   []byte // the key as it is written
	optional bool   // its tag has an option, such as omitzero
	index    int
	plan     *plan
}

func newField(key string, optional bool, index int, t reflect.Type) field {
	var e Encoder
	_ = e.pack().EncodeString(key)
	return field{key, e.Bytes(), optional, index, planOf(t)}
}

// Schema encodes and decodes pointers to one type. It is safe for concurrent use.
type Schema struct{ plan func() *plan }

// schemas holds each type's Schema, since planning costs more than most encodings do.
var schemas sync.Map

// For returns the schema of T, which must not be recursive.
func For[T any]() Schema {
	t := reflect.TypeFor[T]()
	schema, known := schemas.Load(t)
	if !known {
		schema, _ = schemas.LoadOrStore(t, Schema{sync.OnceValue(func() *plan { return planOf(t) })})
	}
	return schema.(Schema)
}

func planOf(t reflect.Type) *plan {
	p := &plan{kind: t.Kind(), enum: t.Kind() == reflect.String && t.Implements(reflect.TypeFor[Enum]())}
	switch p.kind {
	case reflect.Bool, reflect.String, reflect.Int, reflect.Int64, reflect.Uint8, reflect.Uint64, reflect.Float64:
	case reflect.Array, reflect.Slice, reflect.Pointer:
		p.binary = p.kind != reflect.Pointer && t.Elem().Kind() == reflect.Uint8
		p.elem = planOf(t.Elem())
	case reflect.Struct:
		if t.NumField() > maxFields {
			panic(fmt.Sprintf("codec: %s has more than %d fields", t, maxFields))
		}
		for i := range t.NumField() {
			if !t.Field(i).IsExported() {
				continue
			}
			key, _, optional := strings.Cut(t.Field(i).Tag.Get("json"), ",")
			if key == "" {
				panic(fmt.Sprintf("codec: %s.%s has no key", t, t.Field(i).Name))
			}
			if key != "-" {
				p.fields = append(p.fields, newField(key, optional, i, t.Field(i).Type))
			}
		}
	default:
		panic(fmt.Sprintf("codec: cannot store %s", t))
	}
	return p
}

// Marshal returns the encoding of *value. Equal values give equal bytes.
func Marshal[T any](value *T) []byte {
	e := spareEncoders.Get().(*Encoder)
	e.Value(For[T](), value)
	if e.buf.Cap() > maxSpareBytes {
		return e.Bytes()
	}
	defer spareEncoders.Put(e)
	defer e.Reset()
	return bytes.Clone(e.Bytes())
}

// spareEncoders saves Marshal from growing a new buffer for each value. One that is larger than maxSpareBytes is not kept.
var spareEncoders = sync.Pool{New: func() any { return new(Encoder) }}

const maxSpareBytes = 256 << 10

// maxFields is the most fields that a stored struct can have, since the encoder notes them in one word.
const maxFields = 64

// Unmarshal decodes all of data into *value, which shares no memory with it.
func Unmarshal[T any](data []byte, value *T) error { return unmarshal(NewDecoder(data), value) }

// UnmarshalStrict is Unmarshal, except that an unknown key is an [*UnknownFieldError].
func UnmarshalStrict[T any](data []byte, value *T) error {
	d := NewDecoder(data)
	d.Strict = true
	return unmarshal(d, value)
}

func unmarshal[T any](d *Decoder, value *T) error {
	if err := d.Value(For[T](), value); err != nil {
		return err
	}
	return d.End()
}
