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
	Branch *struct {
		AnyOf []*string `json:"anyOf"`
	} `json:"branch,omitzero"`
	Session *struct {
		AnyOf []string `json:"anyOf"`
	} `json:"sessionId,omitzero"`
	Text *textFilter `json:"text,omitzero"`
}

type textFilter struct {
	Fields []string `json:"fields"`
	AllOf  []string `json:"allOf,omitempty"`
	AnyOf  []string `json:"anyOf,omitempty"`
}

func within(n, most int) bool { return n >= 1 && n <= most }

func sortedSet(values []string) []string { return slices.Compact(slices.Sorted(slices.Values(values))) }

func foldText(text string) string { return norm.NFC.String(strings.ToLower(strings.TrimSpace(text))) }

// normalize checks the filter and puts it in the canonical form that is echoed.
func (f *listFilter) normalize() error {
	if f == nil {
		return nil
	}
	if b := f.Branch; b != nil {
		if !within(len(b.AnyOf), 32) || slices.ContainsFunc(b.AnyOf, func(name *string) bool { return name != nil && !within(len(*name), 256) }) {
			return invalidParams("params.filter.branch.anyOf takes 1 to 32 names of 1 to 256 bytes, or null")
		}
		order := func(a, b *string) int { return strings.Compare(*cmp.Or(a, new("")), *cmp.Or(b, new(""))) }
		slices.SortFunc(b.AnyOf, order)
		b.AnyOf = slices.CompactFunc(b.AnyOf, func(a, b *string) bool { return order(a, b) == 0 })
	}
	if s := f.Session; s != nil {
		for i, text := range s.AnyOf {
			if _, err := event.ParseID(text); err != nil {
				return invalidParams("params.filter.sessionId.anyOf: %v", err)
			}
			s.AnyOf[i] = strings.ToLower(text)
		}
		if !within(len(s.AnyOf), maxListRows) {
			return invalidParams("params.filter.sessionId.anyOf takes 1 to %d ids", maxListRows)
		}
		s.AnyOf = sortedSet(s.AnyOf)
	}
	if f.Text != nil {
		return f.Text.normalize()
	}
	return nil
}

func (t *textFilter) normalize() error {
	fields := sortedSet(t.Fields)
	if len(fields) == 0 || len(fields) != len(t.Fields) || slices.ContainsFunc(fields, func(f string) bool { return f != "name" && f != "title" }) {
		return invalidParams("params.filter.text.fields takes name, title or both")
	}
	valid := within(len(t.AllOf)+len(t.AnyOf), 16)
	for _, terms := range [][]string{t.AllOf, t.AnyOf} {
		for i := range terms {
			terms[i] = foldText(terms[i])
			valid = valid && within(len(terms[i]), 128)
		}
	}
	if !valid {
		return invalidParams("params.filter.text takes 1 to 16 terms of 1 to 128 bytes")
	}
	t.Fields, t.AllOf, t.AnyOf = fields, sortedSet(t.AllOf), sortedSet(t.AnyOf)
	return nil
}

func (f *listFilter) matches(s host.Summary) bool {
	// Refold records no branch, so only null selects a session.
	return f == nil || (f.Branch == nil || slices.Contains(f.Branch.AnyOf, nil)) &&
		(f.Session == nil || slices.Contains(f.Session.AnyOf, s.Session.String())) &&
		(f.Text == nil || f.Text.matches(s))
}

func (t *textFilter) matches(s host.Summary) bool {
	var texts []string
	for _, name := range t.Fields {
		texts = append(texts, foldText(map[string]string{"name": s.Name, "title": titleOf(s)}[name]))
	}
	found := func(term string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return startsWord(text, term) })
	}
	return !slices.ContainsFunc(t.AllOf, func(term string) bool { return !found(term) }) &&
		(len(t.AnyOf) == 0 || slices.ContainsFunc(t.AnyOf, found))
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
