package jsontype

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/refold/refold/eventlog/event"
)

// The judges are encoding/json and a JSON Schema validator, which share no code with the shapes.
func TestGeneratedTypesAgreeWithEncodingJSON(t *testing.T) {
	var fitting, refused int
	for seed := range uint64(600) {
		g := generator{rand.New(rand.NewPCG(seed, 25))}
		typ := g.structType(3)
		root, err := builder{}.shapeOf(typ)
		if err != nil {
			t.Fatalf("seed %d: %v: %v", seed, typ, err)
		}
		document := must(json.Marshal(documentOf(root)))
		validator := must(compile(document))
		fits := func(text []byte) error {
			return validator.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(text))))
		}
		// read returns what arrives of text, as JSON. It fails the test if encoding/json reads something else.
		read := func(text []byte) ([]byte, error) {
			ours, theirs := reflect.New(typ), reflect.New(typ)
			if err := root.read(input{node: must(parse(text))}, ours.Elem()); err != nil {
				return nil, err
			}
			arrived := must(json.Marshal(ours.Interface()))
			if json.Unmarshal(text, theirs.Interface()) == nil && !bytes.Equal(arrived, must(json.Marshal(theirs.Interface()))) {
				t.Fatalf("seed %d: %v\n%s arrived as\n%s, and encoding/json reads %+v", seed, typ, text, arrived, theirs)
			}
			return arrived, nil
		}

		for range 4 {
			value := reflect.New(typ)
			g.fill(value.Elem(), 5)
			written := must(json.Marshal(value.Interface()))
			if err := fits(written); err != nil {
				t.Fatalf("seed %d: %v\n%s does not fit\n%s: %v", seed, typ, written, document, err)
			}
			if _, err := read(written); err != nil {
				t.Fatalf("seed %d: %v\n%s was refused: %v", seed, typ, written, err)
			}

			changed := must(json.Marshal(g.mutate(must(jsonschema.UnmarshalJSON(bytes.NewReader(written))))))
			_, err := read(changed)
			switch misfit := fits(changed); {
			case misfit == nil && err == nil:
				fitting++
			case misfit == nil && !isBeyondSchemas(err):
				t.Fatalf("seed %d: %s fits\n%s, and was refused: %v", seed, changed, document, err)
			case misfit != nil && err != nil:
				refused++
			case misfit != nil && !isForgiven(misfit):
				t.Fatalf("seed %d: %s was read, though it does not fit\n%s: %v", seed, changed, document, misfit)
			}
		}
	}
	if fitting < 200 || refused < 200 {
		t.Errorf("only %d changed values fitted, and %d were refused", fitting, refused)
	}
}

// isBeyondSchemas reports whether err is about the content of a string, or a type's own check, which no schema states.
func isBeyondSchemas(err error) bool {
	return slices.ContainsFunc([]string{`cannot be `, `and was "`, "cannot have the key", "is not a field: the fields are From"},
		func(words string) bool { return strings.Contains(err.Error(), words) })
}

// isForgiven reports whether a misfit is only a null for an optional field, or a number for a decimal.
func isForgiven(misfit error) bool {
	return strings.Contains(misfit.Error(), "got null") || strings.Contains(misfit.Error(), "got number, want")
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// samples are the generated types' leaves, with the values that each may have.
var samples = [][]any{
	{true, false}, {"", "plain", "<\"é\n😀>"}, {0, -7, 1 << 62}, {int8(-128), int8(127)}, {uint8(0), uint8(255)}, {uint64(0), uint64(1<<64 - 1)},
	{0.0, 1e21, -2.5e-9}, {float32(0.1), float32(3)}, {[]byte(nil), []byte{0, 255, 7}}, {json.Number("12.50"), json.Number("-3")},
	{time.Duration(0), time.Hour}, {time.Time{}, time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("", 3600))},
	{uuid.UUID{}, uuid.UUID{1, 2}}, {event.ID{3}}, {netip.MustParseAddr("192.0.2.1")}, {slog.LevelInfo, slog.LevelWarn},
	{*new(big.Int).Lsh(big.NewInt(3), 100)}, {*big.NewRat(1, 3)}, {Decimal{*big.NewRat(5, 4)}},
	{json.RawMessage(`{"a":[1]}`), json.RawMessage(`"x"`), json.RawMessage(nil)},
	{Colour("red"), Colour("green")}, {Priority(0), Priority(2)}, {Percent(0), Percent(100)}, {Span{1, 2}}, {Page{Size: 1, Next: &Page{Size: 2}}},
}

var (
	leafValues = map[reflect.Type][]any{}
	keyTypes   = []reflect.Type{
		reflect.TypeFor[string](), reflect.TypeFor[int](), reflect.TypeFor[uint8](), reflect.TypeFor[uuid.UUID](),
		reflect.TypeFor[Colour](), reflect.TypeFor[Priority](), reflect.TypeFor[slog.Level](),
	}
)

func init() {
	for _, values := range samples {
		leafValues[reflect.TypeOf(values[0])] = values
	}
}

func (g generator) anyType(depth int) reflect.Type {
	if depth == 0 || g.IntN(2) == 0 {
		return reflect.TypeOf(pick(g, samples...)[0])
	}
	switch g.IntN(6) {
	case 0:
		return reflect.PointerTo(g.anyType(depth - 1))
	case 1:
		return reflect.SliceOf(g.anyType(depth - 1))
	case 2:
		return reflect.ArrayOf(g.IntN(3), g.anyType(depth-1))
	case 3:
		// encoding/json cannot call the methods of a pointer on a map's value.
		return reflect.MapOf(pick(g, keyTypes...), reflect.PointerTo(g.anyType(depth-1)))
	case 4:
		return pick(g, reflect.TypeFor[any](), reflect.TypeFor[Tree](), reflect.TypeFor[Forest]())
	}
	return g.structType(depth - 1)
}

// structType draws on few names, so that fields often shadow each other. It sometimes embeds one type twice.
func (g generator) structType(depth int) reflect.Type {
	var fields []reflect.StructField
	var embedded reflect.Type
	for _, i := range g.Perm(5)[:1+g.IntN(4)] {
		f := reflect.StructField{Name: string(rune('A' + i)), Type: g.anyType(depth)}
		key := pick(g, "", "", "A", "B", "a", "x-y", "-", `no'good`)
		if depth > 0 && g.IntN(3) == 0 {
			if embedded == nil || g.IntN(3) > 0 {
				embedded = g.structType(depth - 1)
			}
			f.Anonymous, f.Type, key = true, pick(g, embedded, reflect.PointerTo(embedded)), pick(g, "", "", key)
		}
		options := pick(g, "", "", ",", ",omitempty", ",omitzero", ",string", ",omitempty,string")
		if withoutPointer(f.Type) == reflect.TypeFor[slog.Level]() {
			options = "" // with "string", encoding/json cannot read what it writes
		}
		f.Tag = reflect.StructTag(fmt.Sprintf(`json:"%s%s"`, key, options))
		fields = append(fields, f)
	}
	return reflect.StructOf(fields)
}

func (g generator) fill(v reflect.Value, depth int) {
	if values, isLeaf := leafValues[v.Type()]; isLeaf {
		v.Set(reflect.ValueOf(pick(g, values...)))
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			g.fill(v.Field(i), depth-1)
		}
	case kind == reflect.Array || kind == reflect.Slice && depth > 0 && g.IntN(4) > 0:
		if kind == reflect.Slice {
			length := g.IntN(3)
			v.Set(reflect.MakeSlice(v.Type(), length, length))
		}
		for i := range v.Len() {
			g.fill(v.Index(i), depth-1)
		}
	case kind == reflect.Slice || depth <= 0 || g.IntN(4) == 0: // it stays nil
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem(), depth-1)
	case kind == reflect.Interface:
		v.Set(reflect.ValueOf(pick[any](g, 1.5, "x", []any{true, nil}, map[string]any{"k": 2.0})))
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range g.IntN(3) {
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			g.fill(key, 0)
			g.fill(value, depth-1)
			v.SetMapIndex(key, value)
		}
	}
}

// mutate changes one place in a decoded JSON value.
func (g generator) mutate(value any) any {
	switch v := value.(type) {
	case map[string]any:
		var keys []string
		for key := range v {
			keys = append(keys, key)
		}
		slices.Sort(keys)
		switch choice := g.IntN(8); {
		case len(keys) == 0 || choice == 0:
			v[pick(g, "A", "b", "7")] = json.Number("1")
		case choice == 1:
			delete(v, pick(g, keys...))
		default:
			key := pick(g, keys...)
			v[key] = g.mutate(v[key])
		}
		return v
	case []any:
		if len(v) == 0 || g.IntN(4) == 0 {
			return append(v, json.Number("1"))
		}
		i := g.IntN(len(v))
		v[i] = g.mutate(v[i])
		return v
	}
	return pick[any](g, nil, true, "red", "2", json.Number("2"), json.Number("2.0"), json.Number("-1"), json.Number("0.5"), json.Number("300"), []any{})
}
