package event

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// fill gives every field of v a value that is not zero.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Array:
		fill(v.Index(0))
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field)
		}
	case reflect.String:
		v.SetString("naïve \x1b <&>")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(7).Convert(v.Type()))
	}
}

func TestEveryFieldOfEveryKindSurvivesMsgpackAndJSON(t *testing.T) {
	for k := Kind(1); int(k) < len(kinds); k++ {
		want := k.empty()
		if want.Kind() != k {
			t.Fatalf("%T is in the table as kind %d and says that it is kind %d", want, k, want.Kind())
		}
		fill(reflect.ValueOf(want).Elem())

		var encoder Encoder
		encoder.Add(want)
		if got, err := new(Decoder).Decode(nil, encoder.Payload(), 1); err != nil || !cmp.Equal(got[0], want) {
			t.Errorf("%s through msgpack: got %+v (%v), want %+v", k, got, err, want)
		}
		text, _ := json.Marshal(want)
		got, err := Named(k.String())
		if err == nil {
			err = json.Unmarshal(text, got)
		}
		if err != nil || !cmp.Equal(got, want) {
			t.Errorf("%s through JSON: got %+v (%v), want %+v", k, got, err, want)
		}
	}
}

func TestAnUnknownKindIsRefusedByName(t *testing.T) {
	_, err := new(Decoder).Decode(nil, []byte{99, 0x80}, 1)
	if unknown, ok := errors.AsType[*UnknownKindError](err); !ok || unknown.Kind != "99" {
		t.Errorf("got %v, want kind 99 to be named", err)
	}
}

func TestParseID(t *testing.T) {
	const id = "0198f0aa-1111-7000-8000-0000000000aa"
	if got, err := ParseID("0198F0AA-1111-7000-8000-0000000000AA"); err != nil || got.String() != id {
		t.Errorf("an upper-case id gave %s (%v)", got, err)
	}
	for _, text := range []string{"", "../elsewhere", "urn:uuid:" + id, "{" + id + "}", "0198f0aa1111700080000000000000aa", ID{}.String()} {
		if _, err := ParseID(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestCutKeepsWholeCharacters(t *testing.T) {
	for limit, want := range []string{"", "a", "a", "aé", "aé", "aé", "aé", "aé🌍", "aé🌍"} {
		if got := Cut("aé🌍", limit); got != want {
			t.Errorf("cut at %d: got %q, want %q", limit, got, want)
		}
	}
}
