package codec_test

import (
	"errors"
	"testing"

	"github.com/refold/refold/eventlog/codec"
)

func TestStrictDecodingRefusesAnUnknownKeyAtAnyDepth(t *testing.T) {
	type inner struct {
		A int `json:"a"`
	}
	type newerInner struct {
		A int `json:"a"`
		B int `json:"b"`
	}
	var known struct {
		List []inner `json:"list"`
	}
	data := codec.Marshal(&struct {
		List []newerInner `json:"list"`
	}{[]newerInner{{1, 0}, {2, 3}}})

	if err := codec.Unmarshal(data, &known); err != nil || known.List[1].A != 2 {
		t.Errorf("got %v and %v, want the known fields", known, err)
	}
	if unknown, ok := errors.AsType[*codec.UnknownFieldError](codec.UnmarshalStrict(data, &known)); !ok || unknown.Key != "b" {
		t.Errorf("got %v, want the key b refused", unknown)
	}
}

type colour string

func (c colour) Valid() bool { return c == "red" }

func TestEnumsAreCheckedAtAnyDepth(t *testing.T) {
	type paint struct {
		Main  colour `json:"main"`
		Spare colour `json:"spare,omitzero"`
	}
	type shelf struct {
		Tins []*paint `json:"tins"`
	}
	for _, c := range []struct {
		tin     paint
		unset   codec.Unset
		refused string
	}{
		{paint{"red", ""}, codec.UnsetIfOptional, ""},
		{paint{"red", "Red"}, codec.UnsetAnywhere, "spare"},
		{paint{"", "red"}, codec.UnsetIfOptional, "main"},
		{paint{"", "red"}, codec.UnsetAnywhere, ""},
	} {
		refused := ""
		if err, ok := errors.AsType[*codec.EnumError](codec.For[shelf]().CheckEnums(&shelf{[]*paint{nil, &c.tin}}, c.unset)); ok {
			refused = err.Key
		}
		if refused != c.refused {
			t.Errorf("%+v: the field %q was refused", c, refused)
		}
	}
}
