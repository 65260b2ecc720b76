package fold

import (
	"bytes"
	"encoding/json"
	"math/big"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// compactJSON drops insignificant space. Text that is not JSON stays as it is.
func compactJSON(text event.JSON) event.JSON {
	var out bytes.Buffer
	if json.Compact(&out, []byte(text)) != nil {
		return text
	}
	return event.JSON(out.String())
}

// canonicalJSON returns one spelling for all texts of the same JSON value,
// whatever their key order, escapes and way of writing numbers.
func canonicalJSON(text event.JSON) event.JSON {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return text
	}
	out, _ := json.Marshal(canonicalNumbers(value))
	return event.JSON(out)
}

func canonicalNumbers(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key := range v {
			v[key] = canonicalNumbers(v[key])
		}
	case []any:
		for i := range v {
			v[i] = canonicalNumbers(v[i])
		}
	case json.Number:
		return canonicalNumber(v)
	}
	return value
}

// canonicalNumber works on the digits: a float would round, and an exact
// fraction of 1e999999999 would not fit in memory.
func canonicalNumber(number json.Number) json.Number {
	mantissa, power, _ := strings.Cut(strings.ToLower(string(number)), "e")
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return "0"
	}
	exponent := big.NewInt(int64(len(padded) - len(digits) - len(fraction)))
	if stated, ok := new(big.Int).SetString(power, 10); ok {
		exponent.Add(exponent, stated)
	}
	if negative {
		digits = "-" + digits
	}
	return json.Number(digits + "e" + exponent.String())
}
