package codec

import (
	"bytes"
	"math/bits"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// Encoder appends msgpack values to a buffer. The zero value is ready to use.
// Writing to memory cannot fail, so its methods return no error.
type Encoder struct {
	buf bytes.Buffer
	enc *msgpack.Encoder
}

// Bytes returns all that was encoded. It is valid until the next write.
func (e *Encoder) Bytes() []byte { return e.buf.Bytes() }

// Reset empties the buffer and keeps its memory.
func (e *Encoder) Reset() { e.buf.Reset() }

// Uint appends an integer.
func (e *Encoder) Uint(n uint64) { _ = e.pack().EncodeUint(n) }

// Value appends what pointer points to, which must be of the schema's type.
func (e *Encoder) Value(schema Schema, pointer any) {
	encode(e.pack(), schema.plan(), reflect.ValueOf(pointer).Elem())
}

func (e *Encoder) pack() *msgpack.Encoder {
	if e.enc == nil {
		e.enc = msgpack.NewEncoder(&e.buf)
	}
	return e.enc
}

func encode(enc *msgpack.Encoder, p *plan, v reflect.Value) {
	if p.binary {
		_ = enc.EncodeBytes(v.Bytes())
		return
	}
	switch p.kind {
	case reflect.Bool:
		_ = enc.EncodeBool(v.Bool())
	case reflect.String:
		_ = enc.EncodeString(v.String())
	case reflect.Int, reflect.Int64:
		_ = enc.EncodeInt(v.Int())
	case reflect.Uint8, reflect.Uint64:
		_ = enc.EncodeUint(v.Uint())
	case reflect.Float64:
		_ = enc.EncodeFloat64(v.Float())
	case reflect.Pointer:
		encode(enc, p.elem, v.Elem())
	case reflect.Slice:
		_ = enc.EncodeArrayLen(v.Len())
		for i := range v.Len() {
			encode(enc, p.elem, v.Index(i))
		}
	default:
		encodeStruct(enc, p, v)
	}
}

func encodeStruct(enc *msgpack.Encoder, p *plan, v reflect.Value) {
	var present uint64 // has a bit for each field that is written
	for i := range p.fields {
		if f := &p.fields[i]; !isLeftOut(f.plan, v.Field(f.index)) {
			present |= 1 << i
		}
	}
	_ = enc.EncodeMapLen(bits.OnesCount64(present))
	for ; present != 0; present &= present - 1 {
		f := &p.fields[bits.TrailingZeros64(present)]
		_, _ = enc.Writer().Write(f.packed)
		encode(enc, f.plan, v.Field(f.index))
	}
}

// isLeftOut reports whether a field is zero or an empty slice. The common kinds
// have cases of their own, which are several times as fast as IsZero.
func isLeftOut(p *plan, v reflect.Value) bool {
	switch p.kind {
	case reflect.String:
		return v.String() == ""
	case reflect.Slice:
		return v.Len() == 0
	case reflect.Pointer:
		return v.IsNil()
	case reflect.Bool:
		return !v.Bool()
	case reflect.Int, reflect.Int64:
		return v.Int() == 0
	}
	return v.IsZero()
}
