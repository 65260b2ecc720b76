package fold

import (
	"bytes"
	"encoding/json"
	"math/big"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// compactJSON drops insignificant space. Text that is not JSON stays as it is.
func compactJSON(text event.JSON) event.JSON {
	var out bytes.Buffer
	if err := json.Compact(&out, []byte(text)); err != nil {
		return text
	}
	return event.JSON(out.String())
}

// canonicalJSON returns one spelling for all texts of the same JSON value,
// whatever their key order, escapes and way of writing numbers.
func canonicalJSON(text event.JSON) event.JSON {
	value := decodeCanonical(text)
	if value == nil {
		return text
	}
	out, _ := json.Marshal(value)
	return event.JSON(out)
}

// decodeCanonical returns the value of a JSON text with its numbers in canonical form, or nil if it has none.
func decodeCanonical(text event.JSON) any {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil
	}
	return canonicalNumbers(value)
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

// dropNullMembers deletes the members whose value is null, at any depth, since a tool takes them for absent.
func dropNullMembers(value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, member := range v {
			if member == nil {
				delete(v, key)
			}
			dropNullMembers(member)
		}
	case []any:
		for _, element := range v {
			dropNullMembers(element)
		}
	}
}

// canonicalNumber spells a number as digits and an exponent, as in 15e-1. It works on
// the text, because a float would round, and an exact fraction of 1e999999999 would not fit in memory.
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

// countTokens returns how many names, values and brackets a JSON text has.
func countTokens(text event.JSON) int {
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	for count := 0; ; count++ {
		if _, err := decoder.Token(); err != nil {
			return count
		}
	}
}

func isJSONObject(text event.JSON) bool {
	return strings.HasPrefix(strings.TrimSpace(string(text)), "{") && json.Valid([]byte(text))
}

// sameStruct reports whether two JSON texts decode to the same Go struct. A member that
// one of them lacks, as it does if the field was added later, equals a zero value.
func sameStruct(a, b event.JSON) bool {
	return sameValue(decodeCanonical(a), decodeCanonical(b))
}

func sameValue(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && membersAgree(a, b) && extraMembersAreZero(b, a)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameValue)
	}
	return a == b
}

// membersAgree reports whether each member of a is the same in b, or is zero and missing from b.
func membersAgree(a, b map[string]any) bool {
	for key, value := range a {
		other, present := b[key]
		if present && !sameValue(value, other) || !present && !isZeroValue(value) {
			return false
		}
	}
	return true
}

// extraMembersAreZero reports whether each member of a that b lacks is zero.
func extraMembersAreZero(a, b map[string]any) bool {
	for key, value := range a {
		if _, present := b[key]; !present && !isZeroValue(value) {
			return false
		}
	}
	return true
}

func isZeroValue(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return membersAgree(v, nil)
	case []any:
		return len(v) == 0
	}
	const zeroTime = "0001-01-01T00:00:00Z"
	return value == nil || value == false || value == "" || value == json.Number("0") || value == zeroTime
}
