// Package lazyregexp compiles a regular expression at its first use. The agent's packages
// have dozens, and a program that calls no model should not pay for them when it starts.
package lazyregexp

import (
	"regexp"
	"sync"
	"testing"
)

// Regexp has those methods of [regexp.Regexp] that are needed. It is safe for concurrent use.
type Regexp struct{ compiled func() *regexp.Regexp }

// New is like [regexp.MustCompile]. In a test it compiles at once, so that a mistake in a pattern cannot reach a user.
func New(pattern string) *Regexp {
	r := &Regexp{sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
	if testing.Testing() {
		r.compiled()
	}
	return r
}

// MatchString is [regexp.Regexp.MatchString].
func (r *Regexp) MatchString(text string) bool { return r.compiled().MatchString(text) }

// FindStringSubmatch is [regexp.Regexp.FindStringSubmatch].
func (r *Regexp) FindStringSubmatch(text string) []string {
	return r.compiled().FindStringSubmatch(text)
}

// FindAllStringSubmatch is [regexp.Regexp.FindAllStringSubmatch].
func (r *Regexp) FindAllStringSubmatch(text string, n int) [][]string {
	return r.compiled().FindAllStringSubmatch(text, n)
}

// ReplaceAllString is [regexp.Regexp.ReplaceAllString].
func (r *Regexp) ReplaceAllString(text, replacement string) string {
	return r.compiled().ReplaceAllString(text, replacement)
}

// FindAllSubmatchIndex is [regexp.Regexp.FindAllSubmatchIndex].
func (r *Regexp) FindAllSubmatchIndex(text []byte, n int) [][]int {
	return r.compiled().FindAllSubmatchIndex(text, n)
}
