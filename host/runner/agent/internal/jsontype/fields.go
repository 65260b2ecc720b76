package jsontype

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// embedding is a struct whose fields count as those of the one that embeds it.
type embedding struct {
	typ      reflect.Type
	index    []int
	optional bool // it is behind a pointer, and encoding/json leaves its fields out if that is nil
	repeated bool // its type is embedded more than once at this depth
}

// visibleFields returns the fields that encoding/json reads into a struct, in their order and without their shapes.
// A key belongs to the least deeply embedded of the fields that claim it.
func visibleFields(t reflect.Type) []field {
	var fields []field
	claimed := map[string]bool{}
	walked := map[reflect.Type]bool{}
	for level := []embedding{{typ: t}}; len(level) > 0; {
		for _, e := range level {
			walked[e.typ] = true
		}
		var claims map[string][]field
		claims, level = walkLevel(level)
		level = slices.DeleteFunc(level, func(e embedding) bool { return walked[e.typ] })
		for key, rivals := range claims {
			if winner, ok := settleClaims(rivals); ok && !claimed[key] {
				fields = append(fields, winner)
			}
			claimed[key] = true
		}
	}
	slices.SortFunc(fields, func(a, b field) int { return slices.Compare(a.index, b.index) })
	return fields
}

// walkLevel returns the fields of the structs at one depth, by key, and the structs that those embed.
func walkLevel(level []embedding) (claims map[string][]field, deeper []embedding) {
	claims = map[string][]field{}
	for _, e := range level {
		for declared := range e.typ.Fields() {
			target := withoutPointer(declared.Type)
			embedsStruct := declared.Anonymous && target.Kind() == reflect.Struct
			if declared.Tag.Get("json") == "-" || !declared.IsExported() && !embedsStruct {
				continue
			}
			key, options := jsonTag(declared)
			index := slices.Concat(e.index, declared.Index)
			if embedsStruct && key == "" {
				if i := slices.IndexFunc(deeper, func(other embedding) bool { return other.typ == target }); i >= 0 {
					deeper[i].repeated = true
				} else {
					deeper = append(deeper, embedding{typ: target, index: index, optional: e.optional || target != declared.Type})
				}
				continue
			}
			f := field{
				key: key, index: index, tagged: key != "", description: declared.Tag.Get("jsonschema"),
				optional: e.optional || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
			}
			if !f.tagged {
				f.key = declared.Name
			}
			claims[f.key] = append(claims[f.key], f)
			if e.repeated {
				claims[f.key] = append(claims[f.key], f)
			}
		}
	}
	return claims, deeper
}

// settleClaims chooses among the fields at one depth that have one key. A tag beats a name, and in a tie none has the key.
func settleClaims(rivals []field) (winner field, ok bool) {
	if tagged := slices.DeleteFunc(slices.Clone(rivals), func(f field) bool { return !f.tagged }); len(tagged) > 0 {
		rivals = tagged
	}
	return rivals[0], len(rivals) == 1
}

// usableKey matches the keys that encoding/json takes from a tag.
var usableKey = regexp.MustCompile(`^[\pL\p{Nd}!#$%&()*+\-./:;<=>?@\[\]^_{|}~ ]+$`)

// jsonTag returns the key that a field's tag gives, or "", and the tag's options.
func jsonTag(declared reflect.StructField) (key string, options []string) {
	parts := strings.Split(declared.Tag.Get("json"), ",")
	return usableKey.FindString(parts[0]), parts[1:]
}

// withoutPointer returns T for *T, and any other type as it is.
func withoutPointer(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer && t.Name() == "" {
		return t.Elem()
	}
	return t
}
