package codec

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	errLength   = errors.New("a declared length exceeds the bytes that remain")
	errRange    = errors.New("a value does not fit its field")
	errTrailing = errors.New("bytes follow the last value")
)

// UnknownFieldError reports a key that a strict [Decoder] has no field for.
type UnknownFieldError struct{ Key string }

func (e *UnknownFieldError) Error() string {
	return fmt.Sprintf("a newer Refold wrote the field %.40q, which this one would lose: upgrade to do this", e.Key)
}

// Decoder reads msgpack values from memory. Whatever the input, it uses time
// and memory in proportion to the input's size.
type Decoder struct {
	// Strict makes an unknown key an [*UnknownFieldError], where it would be
	// skipped. Set it when what is decoded will be stored again.
	Strict bool

	src           *bytes.Buffer
	dec           *msgpack.Decoder
	recentStrings [32]string // short strings that were decoded lately, to be shared
}

// NewDecoder returns a decoder of data, which it never changes.
func NewDecoder(data []byte) *Decoder {
	src := bytes.NewBuffer(data)
	return &Decoder{src: src, dec: msgpack.NewDecoder(src)}
}

// Reset makes the decoder read data instead.
func (d *Decoder) Reset(data []byte) { *d.src = *bytes.NewBuffer(data) }

// End reports an error unless all input was read.
func (d *Decoder) End() error {
	if d.src.Len() > 0 {
		return errTrailing
	}
	return nil
}

// Uint reads an integer.
func (d *Decoder) Uint() (uint64, error) { return d.dec.DecodeUint64() }

// Value reads into what pointer points to, which must be of the schema's type.
func (d *Decoder) Value(schema Schema, pointer any) error {
	return d.decode(schema.plan(), reflect.ValueOf(pointer).Elem())
}

func (d *Decoder) decode(p *plan, v reflect.Value) error {
	if p.binary {
		return d.decodeBinary(p, v)
	}
	switch p.kind {
	case reflect.Bool:
		b, err := d.dec.DecodeBool()
		v.SetBool(b)
		return err
	case reflect.String:
		b, err := d.take(d.dec.DecodeBytesLen())
		v.SetString(d.text(b))
		return err
	case reflect.Int, reflect.Int64:
		n, err := d.dec.DecodeInt64()
		v.SetInt(n)
		return err
	case reflect.Uint8, reflect.Uint64:
		n, err := d.dec.DecodeUint64()
		if v.OverflowUint(n) {
			return errRange
		}
		v.SetUint(n)
		return err
	case reflect.Float64:
		f, err := d.dec.DecodeFloat64()
		v.SetFloat(f)
		return err
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.decode(p.elem, v.Elem())
	case reflect.Slice:
		return d.decodeSlice(p, v)
	default:
		return d.decodeStruct(p, v)
	}
}

func (d *Decoder) decodeBinary(p *plan, v reflect.Value) error {
	b, err := d.take(d.dec.DecodeBytesLen())
	switch {
	case err != nil:
		return err
	case p.kind == reflect.Slice:
		v.SetBytes(bytes.Clone(b))
	case len(b) != v.Len():
		return errRange
	default:
		copy(v.Bytes(), b)
	}
	return nil
}

func (d *Decoder) decodeSlice(p *plan, v reflect.Value) error {
	n, err := d.length(d.dec.DecodeArrayLen())
	v.SetZero()
	for i := 0; i < n && err == nil; i++ {
		v.Grow(1)
		v.SetLen(i + 1)
		err = d.decode(p.elem, v.Index(i))
	}
	return err
}

func (d *Decoder) decodeStruct(p *plan, v reflect.Value) error {
	n, err := d.length(d.dec.DecodeMapLen())
	if err != nil {
		return err
	}
	next := 0
	for range n {
		i, key, err := d.key(p, next)
		if err != nil {
			return err
		}
		switch {
		case i >= 0:
			err = d.decode(p.fields[i].plan, v.Field(p.fields[i].index))
			next = i + 1
		case d.Strict:
			return &UnknownFieldError{string(key)}
		default:
			err = d.skip()
		}
		if err != nil {
			return fmt.Errorf("field %.40q: %w", key, err)
		}
	}
	return nil
}

// key reads a key, and returns the index of its field, or -1, and its text. Keys are written in
// field order, so it first compares the raw bytes with those of the fields from index next on.
func (d *Decoder) key(p *plan, next int) (int, []byte, error) {
	for i := next; i < len(p.fields); i++ {
		if f := &p.fields[i]; bytes.HasPrefix(d.src.Bytes(), f.packed) {
			packed := d.src.Next(len(f.packed))
			return i, packed[len(packed)-len(f.key):], nil
		}
	}
	key, err := d.take(d.dec.DecodeBytesLen())
	return slices.IndexFunc(p.fields, func(f field) bool { return f.key == string(key) }), key, err
}

// text returns b as a string. Most short ones are a type or a status that was seen before, and are shared.
func (d *Decoder) text(b []byte) string {
	if len(b) == 0 || len(b) > 16 {
		return string(b)
	}
	recent := &d.recentStrings[(int(b[0])+len(b))%len(d.recentStrings)]
	if *recent != string(b) {
		*recent = string(b)
	}
	return *recent
}

// skip passes over one value, counting nested values instead of recursing.
func (d *Decoder) skip() error {
	for pending := 1; pending > 0; pending-- {
		code, err := d.dec.PeekCode()
		if err != nil {
			return err
		}
		n := 0
		switch {
		case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
			n, err = d.length(d.dec.DecodeMapLen())
			pending += 2 * n
		case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
			n, err = d.length(d.dec.DecodeArrayLen())
			pending += n
		case msgpcode.IsString(code), msgpcode.IsBin(code):
			_, err = d.take(d.dec.DecodeBytesLen())
		case msgpcode.IsExt(code):
			_, n, err = d.dec.DecodeExtHeader()
			_, err = d.take(n, err)
		default:
			err = d.dec.Skip()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// length refuses a declared count that the remaining input could not hold, at one byte for each element.
func (d *Decoder) length(n int, err error) (int, error) {
	switch {
	case errors.Is(err, io.EOF):
		return 0, io.ErrUnexpectedEOF
	case err != nil:
		return 0, err
	case n > d.src.Len():
		return 0, errLength
	}
	return max(n, 0), nil
}

// take returns the next n bytes, without copying them.
func (d *Decoder) take(n int, err error) ([]byte, error) {
	n, err = d.length(n, err)
	return d.src.Next(n), err
}
