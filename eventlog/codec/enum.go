package codec

import (
	"fmt"
	"reflect"
)

// Enum is a string type that has a fixed set of values.
type Enum interface{ Valid() bool }

// EnumError reports a field whose value is not one of its type's.
type EnumError struct{ Key, Value string }

func (e *EnumError) Error() string {
	return fmt.Sprintf("%.40q is not a value that %s can have; letter case matters", e.Value, e.Key)
}

// Unset says which fields of an [Enum] type may be empty.
type Unset bool

// The choices for [Schema.CheckEnums].
const (
	UnsetIfOptional Unset = false // those whose tag says omitzero
	UnsetAnywhere   Unset = true
)

// CheckEnums returns an [*EnumError] for the first invalid [Enum] at any depth
// in what pointer points to, which must be of the schema's type.
func (s Schema) CheckEnums(pointer any, unset Unset) error {
	return checkEnums(s.plan(), reflect.ValueOf(pointer).Elem(), "", unset)
}

func checkEnums(p *plan, v reflect.Value, key string, unset Unset) error {
	switch {
	case p.enum && !v.Interface().(Enum).Valid():
		return &EnumError{key, v.String()}
	case p.kind == reflect.Pointer && !v.IsNil():
		return checkEnums(p.elem, v.Elem(), key, unset)
	case p.kind == reflect.Slice && !p.binary:
		for i := range v.Len() {
			if err := checkEnums(p.elem, v.Index(i), key, unset); err != nil {
				return err
			}
		}
	}
	for _, f := range p.fields {
		value := v.Field(f.index)
		if (f.optional || unset == UnsetAnywhere) && value.IsZero() {
			continue
		}
		if err := checkEnums(f.plan, value, f.key, unset); err != nil {
			return err
		}
	}
	return nil
}
