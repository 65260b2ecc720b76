// Package secret keeps the credentials that a host was configured with out of
// tool results, errors and logs.
//
// A model may write back a file that it has read, so redaction must change
// nothing else. A value is therefore left alone, whatever its name, if it is
// short or plain: a word, a small number, a path, or a URL without credentials.
package secret

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"os/exec"
	"slices"
	"strings"

	"github.com/refold/refold/fold"
)

const (
	redactedMark  = "[redacted]"
	maxQuoteBytes = 1 << 10
)

// Set is a collection of secrets. It never changes, and its zero value is empty.
type Set struct {
	credentials []replacement // removed from every text
	suspects    []replacement // settings that may be credentials, removed from failures only
}

type replacement struct{ old, new string }

// Join returns the secrets of all the sets.
func Join(sets ...Set) Set {
	var all Set
	for _, set := range sets {
		all.credentials = append(all.credentials, set.credentials...)
		all.suspects = append(all.suspects, set.suspects...)
	}
	return all
}

// String keeps the secrets out of a configuration that is printed.
func (Set) String() string { return redactedMark }

// Redact replaces each credential in text by "[redacted]". Use it for a tool's result.
func (s Set) Redact(text string) string { return replace(text, s.credentials) }

// RedactFailure is [Set.Redact] for the report of a failure. Programs print
// their settings there, so it also removes those that merely look like credentials.
func (s Set) RedactFailure(text string) string { return replace(text, s.credentials, s.suspects) }

// Quote turns what another program said of a failure into one redacted line of at most 1 KiB.
func (s Set) Quote(text string) string {
	// Cutting comes last, so that it cannot leave half of a secret.
	short := fold.Clean(s.RedactFailure(text), maxQuoteBytes)
	return strings.Join(strings.Fields(short), " ")
}

// Explain quotes err without the URL, address or path that the standard library puts around a cause.
func (s Set) Explain(err error) string {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*exec.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return s.Quote(err.Error())
}

func replace(text string, lists ...[]replacement) string {
	var present []replacement
	for _, list := range lists {
		for _, r := range list {
			if strings.Contains(text, r.old) {
				present = append(present, r)
			}
		}
	}
	if len(present) == 0 {
		return text
	}
	// The longest goes first, or a secret that starts with another would keep its end.
	slices.SortFunc(present, func(a, b replacement) int { return cmp.Compare(len(b.old), len(a.old)) })
	var pairs []string
	for _, r := range present {
		pairs = append(pairs, r.old, r.new)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
