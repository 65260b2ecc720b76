package jsontype

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type Colour string

func (Colour) Enum() []Colour { return []Colour{"red", "green"} }

type Priority int

func (*Priority) Enum() []Priority { return []Priority{0, 1, 2} }

type Percent int

func (Percent) JSONSchema() json.RawMessage {
	return json.RawMessage(`{"type":"integer","minimum":0,"maximum":100}`)
}

// Span states a schema that has references, and that requires less than its tags do.
type Span struct{ From, To int }

func (Span) JSONSchema() json.RawMessage {
	return json.RawMessage(`{"type":"object","properties":{"From":{"$ref":"#/$defs/n"},"To":{"$ref":"#/$defs/n"}},
		"required":["From"],"$defs":{"n":{"type":"integer","minimum":0}}}`)
}

// Decimal has the methods of the usual decimal libraries: it is written as a string, and read from a string or a number.
type Decimal struct{ rat big.Rat }

func (d Decimal) MarshalText() ([]byte, error)     { return []byte(d.rat.FloatString(2)), nil }
func (d *Decimal) UnmarshalText(text []byte) error { return d.rat.UnmarshalText(text) }
func (d *Decimal) UnmarshalJSON(text []byte) error {
	return d.UnmarshalText([]byte(strings.Trim(string(text), `"`)))
}

// Page sets a default and makes a check in UnmarshalJSON.
type Page struct {
	Size int   `json:"size,omitempty"`
	Next *Page `json:"next,omitempty"`
}

func (p *Page) UnmarshalJSON(text []byte) error {
	type plain Page
	p.Size = 20
	if err := json.Unmarshal(text, (*plain)(p)); err != nil || p.Size > 0 {
		return err
	}
	return errors.New("a page's size is positive")
}

// Interval is a struct that is read from a string, and has no method to write it.
type Interval struct{ time.Duration }

func (i *Interval) UnmarshalJSON(text []byte) (err error) {
	var s string
	if err = json.Unmarshal(text, &s); err == nil {
		i.Duration, err = time.ParseDuration(s)
	}
	return err
}

// Patch tells null from absence.
type Patch struct{ given string }

func (p *Patch) UnmarshalJSON(text []byte) error {
	p.given = string(text)
	return nil
}

type Fragile struct{}

func (*Fragile) UnmarshalText([]byte) error { panic("out of range") }

type Tree struct {
	Name     string `json:"name"`
	Children []Tree `json:"children,omitempty"`
}

type Forest map[string]Forest

type limits struct {
	Cents int8 `json:"cents"`
}

type order struct {
	limits   `json:"limits,omitzero"`
	ID       uuid.UUID        `json:"id,omitzero"`
	Count    int              `json:"count,omitempty"`
	Serial   uint64           `json:"serial,omitempty,string"`
	Colour   Colour           `json:"colour,omitempty"`
	Done     Percent          `json:"done,omitempty"`
	Span     Span             `json:"span,omitzero"`
	Price    Decimal          `json:"price,omitzero"`
	Page     Page             `json:"page,omitzero"`
	Every    Interval         `json:"every,omitzero"`
	Patch    Patch            `json:"patch,omitzero"`
	Fragile  Fragile          `json:"fragile,omitzero"`
	Due      time.Time        `json:"due,omitzero"`
	Trees    []Tree           `json:"trees,omitempty"`
	Pair     [2]bool          `json:"pair,omitzero"`
	Data     []byte           `json:"data,omitempty"`
	ByNumber map[uint8]string `json:"byNumber,omitempty"`
	Extra    any              `json:"extra,omitempty"`
	Raw      json.RawMessage  `json:"raw,omitempty"`
	Wei      *big.Int         `json:"wei,omitempty"`
	Ratio    float32          `json:"ratio,omitempty"`
}

func TestValuesAsModelsWriteThem(t *testing.T) {
	price := Decimal{*big.NewRat(1999, 100)}
	for text, want := range map[string]order{
		`{"count":25.0}`:             {Count: 25},
		`{"count":2.5e1}`:            {Count: 25},
		`{"count":9007199254740993}`: {Count: 9007199254740993},
		`{"count":null,"colour":null,"due":null,"price":null,"page":null,"limits":null,"done":null,"serial":null}`: {},
		`{"limits":{"cents":5}}`:                 {limits: limits{5}},
		`{"serial":"18446744073709551615"}`:      {Serial: 1<<64 - 1},
		`{"done":100.0,"span":{"From":1}}`:       {Done: 100, Span: Span{From: 1}},
		`{"price":"19.99"}`:                      {Price: price},
		`{"price":19.99}`:                        {Price: price},
		`{"page":{"next":{"size":5.0}}}`:         {Page: Page{Size: 20, Next: &Page{Size: 5}}},
		`{"every":"5s"}`:                         {Every: Interval{5 * time.Second}},
		`{"patch":null}`:                         {Patch: Patch{"null"}},
		`{"due":"2030-01-31t09:00:00z"}`:         {Due: time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC)},
		`{"raw": {"b": 1.0, "a": 2} }`:           {Raw: json.RawMessage(`{"b": 1.0, "a": 2}`)},
		`{"wei":1e18}`:                           {Wei: big.NewInt(1e18)},
		`{"extra":[1,0.5,9007199254740993,"x"]}`: {Extra: []any{1.0, 0.5, json.Number("9007199254740993"), "x"}},
	} {
		if got, err := must(For[order]()).Read([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s was read as %+v, %v", text, got, err)
		}
	}
}

func TestARefusalNamesTheFieldInPlainWords(t *testing.T) {
	for text, want := range map[string]string{
		`[]`:                         `the value must be an object, and was an array`,
		`{} // note`:                 `the value is not JSON`,
		`{"count":"ten"}`:            `"count" must be an integer, and was "ten"`,
		`{"count":1.5}`:              `"count" must be an integer, and was 1.5`,
		`{"count":1e999999999999}`:   `"count" must be an integer of at most 1000 digits, and was 1e999999999999`,
		`{"count":1,"count":2}`:      `"count" is given twice`,
		`{"Count":1}`:                `"Count" must be spelled "count"`,
		`{"limits":{}}`:              `"limits.cents" is required`,
		`{"limits":{"cents":null}}`:  `"limits.cents" must be an integer, and was null`,
		`{"limits":{"cents":128}}`:   `"limits.cents" must be an integer from -128 to 127, and was 128`,
		`{"limits":{"euros":1}}`:     `"limits.euros" is not a field: the fields are cents`,
		`{"id":"A1"}`:                `"id" cannot be "A1": invalid UUID length: 2`,
		`{"serial":7}`:               `"serial" must be a string that holds a JSON value, such as "12", and was 7`,
		`{"colour":"blue"}`:          `"colour" must be one of ["red","green"], and was "blue"`,
		`{"done":101}`:               `"done" does not fit its schema: maximum: got 101, want 100`,
		`{"span":{"From":-1}}`:       `"span.From" does not fit its schema: minimum: got -1, want 0`,
		`{"page":{"size":-1}}`:       `"page" cannot be {"size":-1}: a page's size is positive`,
		`{"page":{"next":{"sz":1}}}`: `"page.next.sz" is not a field: the fields are size, next`,
		`{"every":5}`:                `"every" cannot be a JSON number`,
		`{"fragile":"x"}`:            `"fragile" cannot be "x": out of range`,
		`{"due":"tomorrow"}`:         `"due" must be a date and time with its zone, such as "2030-01-31T09:00:00Z", and was "tomorrow"`,
		`{"pair":[true]}`:            `"pair" must have 2 elements, and had 1`,
		`{"data":"plain text"}`:      `"data" must be a string in base64, and was "plain text"`,
		`{"byNumber":{"256":"x"}}`:   `"byNumber" cannot have the key "256": the value must be an integer from 0 to 255, and was 256`,
		`{"extra":{"a":1,"a":2}}`:    `"extra.a" is given twice`,
		`{"ratio":1e39}`:             `"ratio" must be a number nearer to zero, and was 1e39`,
		`{"trees":[{"name":"a","children":[{"name":"b"},{"name":3}]}]}`: `"trees[0].children[1].name" must be a string, and was 3`,
	} {
		if _, err := must(For[order]()).Read([]byte(text)); fmt.Sprint(err) != want {
			t.Errorf("%s:\n got %v\nwant %s", text, err, want)
		}
	}
}

// schemaOf returns the schema of a tool's input, or why it has none.
func schemaOf[T any]() string {
	typ, err := ForObject[T]()
	if err != nil {
		return err.Error()
	}
	return string(typ.Schema())
}

func TestSchemas(t *testing.T) {
	const tree = `"type":"object","properties":{"name":{"type":"string"},"children":{"type":["null","array"],"items":{"$ref":"#/$defs/Tree"}}},` +
		`"required":["name"],"additionalProperties":false`
	type described struct {
		Wait   time.Duration `jsonschema:"how long"`
		Colour *Colour
	}
	type taggedSpan struct {
		Span `json:"span"`
	}
	type flatSpan struct {
		Span
		Note string
	}
	type settings struct {
		N int `jsonschema:"minimum=1"`
	}
	for _, c := range []struct{ got, want string }{
		{schemaOf[*Tree](), `{` + tree + `,"$defs":{"Tree":{` + tree + `}}}`},
		{schemaOf[described](), `{"Wait":{"type":"integer","description":"how long (in nanoseconds)"},"Colour":{"type":["null","string"],"enum":["red","green",null]}}`},
		{schemaOf[map[Colour]bool](), `{"type":"object","additionalProperties":{"type":"boolean"},"propertyNames":{"type":"string","enum":["red","green"]},"properties":{}}`},
		{schemaOf[json.RawMessage](), `{"type":"object","properties":{}}`},
		{schemaOf[Page](), `{"type":"object","properties":{"size":{"type":"integer"}`},
		{schemaOf[Span](), `{"type":"object","properties":{"From":{"$ref":"#/$defs/n"}`},
		{schemaOf[*Span](), `{"type":"object","properties":{"From":{"$ref":"#/$defs/n"}`},
		{schemaOf[taggedSpan](), `"From":{"$ref":"#/$defs/Span/$defs/n"}`},
		{schemaOf[flatSpan](), "make that a named field"},
		{schemaOf[settings](), "field N: a jsonschema tag is a description"},
		{schemaOf[[]int](), "must be a struct or a map"},
		{schemaOf[struct{ In struct{ Done chan int } }](), "field In: field Done: JSON cannot fill a chan int"},
		{schemaOf[struct{ *limits }](), "embed it by value"},
		{schemaOf[map[bool]int](), "a map whose keys are bool"},
	} {
		if !strings.Contains(c.got, c.want) {
			t.Errorf("no %s\nin %s", c.want, c.got)
		}
	}
}

func TestAValuePastTheDepthOfJSONIsRefused(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(strings.Repeat(`{"a":`, depth) + "null" + strings.Repeat("}", depth))
	}
	forest := must(For[Forest]())
	if _, err := forest.Read(nested(5000)); err != nil {
		t.Error(err)
	}
	if _, err := forest.Read(nested(1_000_000)); err == nil {
		t.Error("a million levels were read")
	}
}
