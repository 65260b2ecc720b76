package chat

import (
	"bufio"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// pieces reads what a function returns, one call after another.
type pieces struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

func (p *pieces) Read(into []byte) (int, error) {
	for len(p.rest) == 0 {
		if p.err != nil {
			return 0, p.err
		}
		p.rest, p.err = p.next()
	}
	n := copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}

var errorFirst = regexp.MustCompile(`^(\s*data:\s*\{)("error":)`)

// forLibrary steers a response past two faults of the client library: it would
// drop a first event that follows a byte order mark, and it gives up on an event
// whose first member is "error", even a null one.
func forLibrary(body io.ReadCloser) io.ReadCloser {
	lines := bufio.NewReader(transform.NewReader(body, unicode.BOMOverride(transform.Nop)))
	return struct {
		io.Reader
		io.Closer
	}{&pieces{next: func() ([]byte, error) {
		line, err := lines.ReadBytes('\n')
		return errorFirst.ReplaceAll(line, []byte("$1 $2")), err
	}}, body}
}
