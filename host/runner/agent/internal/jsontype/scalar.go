package jsontype

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/tailscale/hujson"
)

// scalarOf returns the shape of a boolean, a number or a string, or else nil.
func scalarOf(t reflect.Type) shape {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Bool:
		return boolShape{}
	case t.Kind() == reflect.String:
		return stringShape{}
	case zero.CanFloat():
		return floatShape{}
	case zero.CanInt():
		shift := 64 - t.Bits()
		return integerShape{least: math.MinInt64 >> shift, most: math.MaxInt64 >> shift, isDuration: t == reflect.TypeFor[time.Duration]()}
	case zero.CanUint():
		return integerShape{most: math.MaxUint64 >> (64 - t.Bits())}
	}
	return nil
}

type boolShape struct{}

func (boolShape) schema(*definitions) schema { return ofType("boolean") }

func (boolShape) read(in input, to reflect.Value) error {
	if in.kind() != kindTrue && in.kind() != kindFalse {
		return in.mustBe("true or false")
	}
	to.SetBool(in.kind() == kindTrue)
	return nil
}

type stringShape struct{}

func (stringShape) schema(*definitions) schema { return ofType("string") }

func (stringShape) read(in input, to reflect.Value) error {
	if in.kind() != kindString {
		return in.mustBe("a string")
	}
	to.SetString(in.text())
	return nil
}

type floatShape struct{}

func (floatShape) schema(*definitions) schema { return ofType("number") }

func (floatShape) read(in input, to reflect.Value) error {
	if in.kind() != kindNumber {
		return in.mustBe("a number")
	}
	number, err := strconv.ParseFloat(in.text(), to.Type().Bits())
	if err != nil {
		return in.mustBe("a number nearer to zero")
	}
	to.SetFloat(number)
	return nil
}

// numberShape is that of a [json.Number].
type numberShape struct{}

func (numberShape) schema(*definitions) schema { return ofType("number") }

func (numberShape) read(in input, to reflect.Value) error {
	if in.kind() != kindNumber {
		return in.mustBe("a number")
	}
	to.SetString(in.text())
	return nil
}

type integerShape struct {
	least      int64
	most       uint64
	isDuration bool
}

// schema leaves out the bounds of 64 bits, which tell a model nothing, and which servers round.
func (s integerShape) schema(*definitions) schema {
	integer := ofType("integer")
	if s.least > math.MinInt64 {
		integer = integer.with("minimum", s.least)
	}
	if s.most < math.MaxInt64 {
		integer = integer.with("maximum", s.most)
	}
	if s.isDuration {
		integer = integer.described("in nanoseconds")
	}
	return integer
}

func (s integerShape) read(in input, to reflect.Value) error {
	n, err := readInteger(in)
	switch {
	case err != nil:
		return err
	case to.CanInt() && n.IsInt64() && !to.OverflowInt(n.Int64()):
		to.SetInt(n.Int64())
	case to.CanUint() && n.IsUint64() && !to.OverflowUint(n.Uint64()):
		to.SetUint(n.Uint64())
	default:
		return in.mustBe(fmt.Sprintf("an integer from %d to %d", s.least, s.most))
	}
	return nil
}

type bigIntShape struct{}

func (bigIntShape) schema(*definitions) schema { return ofType("integer") }

func (bigIntShape) read(in input, to reflect.Value) error {
	n, err := readInteger(in)
	if err == nil {
		as[*big.Int](to).Set(n)
	}
	return err
}

// maxDigits bounds an integer's length and its exponent, since arithmetic on either takes more than linear time.
const maxDigits = 1000

// readInteger returns a number that has no fraction, however it is spelled. It
// respells the node in plain digits, which is all that encoding/json takes.
func readInteger(in input) (*big.Int, error) {
	if in.kind() != kindNumber {
		return nil, in.mustBe("an integer")
	}
	text := in.text()
	_, exponentText, _ := strings.Cut(strings.ToLower(text), "e")
	exponent, _ := strconv.Atoi(exponentText) // 0 if there is none, and an extreme if it overflows
	if len(text) > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		return nil, in.mustBe(fmt.Sprintf("an integer of at most %d digits", maxDigits))
	}
	number, ok := new(big.Rat).SetString(text)
	if !ok || !number.IsInt() {
		return nil, in.mustBe("an integer")
	}
	in.node.Value = hujson.Literal(number.Num().String())
	return number.Num(), nil
}

type timeShape struct{}

func (timeShape) schema(*definitions) schema { return ofType("string").with("format", "date-time") }

func (timeShape) read(in input, to reflect.Value) error {
	// RFC 3339 allows "t" and "z", and Go does not.
	if in.kind() != kindString || as[*time.Time](to).UnmarshalText([]byte(strings.ToUpper(in.text()))) != nil {
		return in.mustBe(`a date and time with its zone, such as "2030-01-31T09:00:00Z"`)
	}
	return nil
}

type bytesShape struct{}

func (bytesShape) schema(*definitions) schema { return ofType("string").described("in base64") }

func (bytesShape) read(in input, to reflect.Value) error {
	data, err := base64.StdEncoding.DecodeString(in.text())
	if in.kind() != kindString || err != nil {
		return in.mustBe("a string in base64")
	}
	to.SetBytes(data)
	return nil
}

// quotedShape is a scalar whose JSON is written inside a string: a field with the option "string", or a map's integer key.
type quotedShape struct{ scalar shape }

// quotedPatterns match the JSON of each type of scalar.
var quotedPatterns = map[string]string{
	"boolean": `^(true|false)$`,
	"integer": `^(0|-?[1-9][0-9]*)$`,
	"number":  `^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$`,
	"string":  `^".*"$`,
}

func (s quotedShape) schema(defs *definitions) schema {
	scalar, quoted := s.scalar.schema(defs), ofType("string")
	if values, ok := scalar.get("enum").([]json.RawMessage); ok {
		texts := make([]json.RawMessage, len(values))
		for i, value := range values {
			texts[i] = json.RawMessage(hujson.String(string(value)))
		}
		return quoted.with("enum", texts)
	}
	if name, ok := scalar.get("type").(string); ok {
		return quoted.with("pattern", quotedPatterns[name])
	}
	return quoted
}

func (s quotedShape) read(in input, to reflect.Value) error {
	content, err := parse([]byte(in.text()))
	if in.kind() != kindString || err != nil {
		return in.mustBe(`a string that holds a JSON value, such as "12"`)
	}
	if err := s.scalar.read(in.at(content), to); err != nil {
		return err
	}
	// Nothing inside a string is respelled, so it must be as encoding/json takes it already.
	if content.Minimize(); string(content.Pack()) != in.text() {
		return in.mustBe(`written plainly, with no spaces around it, such as "12"`)
	}
	return nil
}
