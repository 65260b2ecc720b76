package codec

import (
	"bytes"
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
	present := make([]*field, 0, 32)
	for i := range p.fields {
		f := &p.fields[i]
		if value := v.Field(f.index); !value.IsZero() && (f.plan.kind != reflect.Slice || value.Len() > 0) {
			present = append(present, f)
		}
	}
	_ = enc.EncodeMapLen(len(present))
	for _, f := range present {
		_, _ = enc.Writer().Write(f.packed)
		encode(enc, f.plan, v.Field(f.index))
	}
}
