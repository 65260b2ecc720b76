package msp

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// listFilter is the protocol's filter. Its members must all match; a nil filter matches everything.
type listFilter struct {
	Branch  *branchFilter  `json:"branch,omitzero"`
	Session *sessionFilter `json:"sessionId,omitzero"`
	Text    *textFilter    `json:"text,omitzero"`
}

// The protocol's limits on a filter.
const (
	maxFilterBranches = 32
	maxBranchBytes    = 256
	maxFilterTerms    = 16
	maxTermBytes      = 128
)

type branchFilter struct {
	AnyOf []*string `json:"anyOf"` // nil stands for a session without a branch
}

type sessionFilter struct {
	AnyOf []string `json:"anyOf"`
}

type textFilter struct {
	Fields []string `json:"fields"`
	AllOf  []string `json:"allOf,omitempty"`
	AnyOf  []string `json:"anyOf,omitempty"`
}

func isFromOneTo(most, n int) bool { return n >= 1 && n <= most }

func sortedSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

func caseless(text string) string { return norm.NFC.String(strings.ToLower(strings.TrimSpace(text))) }

// normalize checks the filter and puts it in the canonical form that is echoed.
func (f *listFilter) normalize() error {
	if f == nil {
		return nil
	}
	return cmp.Or(f.Branch.normalize(), f.Session.normalize(), f.Text.normalize())
}

func (b *branchFilter) normalize() error {
	if b == nil {
		return nil
	}
	isInvalid := func(name *string) bool { return name != nil && !isFromOneTo(maxBranchBytes, len(*name)) }
	if !isFromOneTo(maxFilterBranches, len(b.AnyOf)) || slices.ContainsFunc(b.AnyOf, isInvalid) {
		return invalidParams("params.filter.branch.anyOf takes 1 to %d names of 1 to %d bytes, or null", maxFilterBranches, maxBranchBytes)
	}
	slices.SortFunc(b.AnyOf, func(x, y *string) int { return strings.Compare(valueOr(x, ""), valueOr(y, "")) })
	b.AnyOf = slices.CompactFunc(b.AnyOf, func(x, y *string) bool { return valueOr(x, "") == valueOr(y, "") })
	return nil
}

func (s *sessionFilter) normalize() error {
	if s == nil {
		return nil
	}
	for i, text := range s.AnyOf {
		if _, err := event.ParseID(text); err != nil {
			return invalidParams("params.filter.sessionId.anyOf: %v", err)
		}
		s.AnyOf[i] = strings.ToLower(text)
	}
	if !isFromOneTo(maxListRows, len(s.AnyOf)) {
		return invalidParams("params.filter.sessionId.anyOf takes 1 to %d ids", maxListRows)
	}
	s.AnyOf = sortedSet(s.AnyOf)
	return nil
}

func (t *textFilter) normalize() error {
	if t == nil {
		return nil
	}
	fields := sortedSet(t.Fields)
	isUnknown := func(field string) bool { return field != "name" && field != "title" }
	hasRepeats := len(fields) != len(t.Fields)
	if len(fields) == 0 || hasRepeats || slices.ContainsFunc(fields, isUnknown) {
		return invalidParams("params.filter.text.fields takes name, title or both")
	}
	valid := isFromOneTo(maxFilterTerms, len(t.AllOf)+len(t.AnyOf))
	for _, terms := range [][]string{t.AllOf, t.AnyOf} {
		for i := range terms {
			terms[i] = caseless(terms[i])
			valid = valid && isFromOneTo(maxTermBytes, len(terms[i]))
		}
	}
	if !valid {
		return invalidParams("params.filter.text takes 1 to %d terms of 1 to %d bytes", maxFilterTerms, maxTermBytes)
	}
	t.Fields = fields
	t.AllOf = sortedSet(t.AllOf)
	t.AnyOf = sortedSet(t.AnyOf)
	return nil
}

func (f *listFilter) matches(s host.Summary) bool {
	switch {
	case f == nil:
		return true
	case f.Branch != nil && !slices.Contains(f.Branch.AnyOf, nil):
		return false // Refold records no branch, so only null selects a session.
	case f.Session != nil && !slices.Contains(f.Session.AnyOf, s.Session.String()):
		return false
	}
	return f.Text == nil || f.Text.matches(s)
}

func (t *textFilter) matches(s host.Summary) bool {
	var texts []string
	if slices.Contains(t.Fields, "name") {
		texts = append(texts, caseless(s.Name))
	}
	if slices.Contains(t.Fields, "title") {
		texts = append(texts, caseless(titleOf(s)))
	}
	isFound := func(term string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return startsWord(text, term) })
	}
	for _, term := range t.AllOf {
		if !isFound(term) {
			return false
		}
	}
	return len(t.AnyOf) == 0 || slices.ContainsFunc(t.AnyOf, isFound)
}

// startsWord reports whether term occurs in text where a word begins.
func startsWord(text, term string) bool {
	for at := range text {
		before, _ := utf8.DecodeLastRuneInString(text[:at])
		if !unicode.In(before, unicode.Letter, unicode.Number, unicode.Mark) && strings.HasPrefix(text[at:], term) {
			return true
		}
	}
	return false
}
