package endpoint

import (
	"bytes"
	"slices"

	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

var (
	// endsInHighHalf matches the end of a JSON string. Backslashes that escape each other come before the half.
	endsInHighHalf = lazyregexp.New(`[^\\](?:\\\\)*(\\u[dD][89abAB][[:xdigit:]]{2})"`)
	// startsWithLowHalf matches the start of a member's string.
	startsWithLowHalf = lazyregexp.New(`:\s*"(\\u[dD][c-fC-F])`)
)

// surrogateJoiner mends the characters that a server has split over two events, as the halves of a
// UTF-16 pair. Decoding would turn each half into U+FFFD, so the first is moved on to the second's event.
type surrogateJoiner struct {
	waiting [][]byte // high halves, oldest first
}

// mend returns the next event with whole characters only.
func (j *surrogateJoiner) mend(event []byte) []byte {
	if !bytes.Contains(event, []byte(`\ud`)) && !bytes.Contains(event, []byte(`\uD`)) {
		return event
	}
	event = rewriteGroups(event, startsWithLowHalf, func(low []byte) []byte {
		if len(j.waiting) == 0 {
			return low
		}
		high := j.waiting[0]
		j.waiting = j.waiting[1:]
		return slices.Concat(high, low)
	})
	return rewriteGroups(event, endsInHighHalf, func(high []byte) []byte {
		j.waiting = append(j.waiting, bytes.Clone(high))
		return nil
	})
}

// rewriteGroups replaces the first group of each match.
func rewriteGroups(text []byte, pattern *lazyregexp.Regexp, rewrite func([]byte) []byte) []byte {
	var rewritten []byte
	copied := 0
	for _, match := range pattern.FindAllSubmatchIndex(text, -1) {
		start, end := match[2], match[3]
		rewritten = append(rewritten, text[copied:start]...)
		rewritten = append(rewritten, rewrite(text[start:end])...)
		copied = end
	}
	return append(rewritten, text[copied:]...)
}
