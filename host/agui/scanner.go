package agui

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/refold/refold/host/internal/adapter"
)

// scanner walks a JSON text without keeping any of it. A decoder would hold each whole string,
// and one old message may be larger than all that a request is allowed to keep. The scanner
// finds only where a value ends, so whoever uses a value must still decode it.
type scanner struct {
	in   *bufio.Reader
	name limitedBuffer // of the member that is being read
}

// maxNameBytes is longer than the name of any member that is read.
const maxNameBytes = 64

func newScanner(body io.Reader, bufferBytes int) *scanner {
	s := &scanner{in: bufio.NewReaderSize(body, bufferBytes), name: limitedBuffer{limit: maxNameBytes}}
	const byteOrderMark = "\uFEFF"
	if start, _ := s.in.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = s.in.Discard(len(start))
	}
	return s
}

func notJSON(problem string) error {
	return badRequest("the request's body is not valid JSON: %s", problem)
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// peek returns the next byte that is not white space, and leaves it unread.
func (s *scanner) peek() (byte, error) {
	for {
		c, err := s.in.ReadByte()
		if err != nil {
			return 0, err
		}
		if !isSpace(c) {
			return c, s.in.UnreadByte()
		}
	}
}

// take reads the next byte if it is the wanted one.
func (s *scanner) take(wanted byte) (taken bool, err error) {
	c, err := s.peek()
	if err != nil || c != wanted {
		return false, err
	}
	_, err = s.in.ReadByte()
	return true, err
}

func (s *scanner) expect(wanted byte, problem string) error {
	taken, err := s.take(wanted)
	if err == nil && !taken {
		return notJSON(problem)
	}
	return err
}

// end checks that nothing follows what has been read.
func (s *scanner) end() error {
	_, err := s.peek()
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case err == nil:
		return notJSON("something follows its end")
	}
	return err
}

// container is one of JSON's two kinds of value that hold others.
type container struct {
	name        string
	open, close byte
}

var (
	jsonArray  = container{"an array", '[', ']'}
	jsonObject = container{"an object", '{', '}'}
)

// each calls read for each entry of the next value, which errors call what. A null has no entries.
func (s *scanner) each(kind container, what string, read func() error) error {
	first, err := s.peek()
	switch {
	case err != nil:
		return err
	case first == 'n':
		return s.copyValue(io.Discard)
	case first != kind.open:
		return badRequest("%s must be %s in JSON", what, kind.name)
	}
	_, _ = s.in.ReadByte()
	for count := 0; ; count++ {
		if closed, err := s.take(kind.close); closed || err != nil {
			return err
		}
		if count > 0 {
			if err := s.expect(',', "a comma is missing"); err != nil {
				return err
			}
		}
		if err := read(); err != nil {
			return err
		}
	}
}

// copyMembers copies the value of each member of the next object to the writer that choose returns for its name.
func (s *scanner) copyMembers(what string, choose func(name []byte) io.Writer) error {
	return s.each(jsonObject, what, func() error {
		name, err := s.readName()
		if err != nil {
			return err
		}
		return s.copyValue(choose(name))
	})
}

// readName reads a member up to its value. The name is valid until the next one is read.
func (s *scanner) readName() ([]byte, error) {
	s.name.reset()
	if err := s.copyValue(&s.name); err != nil {
		return nil, err
	}
	if s.name.data[0] != '"' {
		return nil, notJSON("a member's name has no quotes")
	}
	return bytes.Trim(s.name.data, `"`), s.expect(':', "a colon is missing")
}

// copyValue copies the next value as it is spelled.
func (s *scanner) copyValue(to io.Writer) error {
	first, err := s.peek()
	if err != nil {
		return err
	}
	if endsScalar(first) {
		return notJSON("a value is missing")
	}
	for value := (valueEnd{}); !value.found; {
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		buffered, _ := s.in.Peek(s.in.Buffered())
		length := value.search(buffered)
		if value.depth > adapter.MaxDepth {
			return badRequest("the request's JSON nests deeper than %d levels", adapter.MaxDepth)
		}
		if _, err := to.Write(buffered[:length]); err != nil {
			return err
		}
		_, _ = s.in.Discard(length)
	}
	return nil
}

func endsScalar(c byte) bool { return c == ',' || c == ':' || c == '}' || c == ']' || isSpace(c) }

// valueEnd looks for the end of one value, in pieces of its text.
type valueEnd struct {
	found    bool
	depth    int
	inString bool
	escaped  bool // the next byte follows a backslash
}

// search returns how many bytes of the next piece belong to the value.
func (v *valueEnd) search(piece []byte) int {
	i := 0
	for i < len(piece) && !v.found && v.depth <= adapter.MaxDepth {
		if v.inString {
			i += v.searchString(piece[i:])
			continue
		}
		switch c := piece[i]; {
		case v.depth == 0 && endsScalar(c):
			v.found = true
			return i
		case c == '"':
			v.inString = true
		case c == '{' || c == '[':
			v.depth++
		case c == '}' || c == ']':
			v.depth--
			v.found = v.depth == 0
		}
		i++
	}
	return i
}

// searchString moves on inside a string, at most past its closing quote, and returns by how many bytes.
func (v *valueEnd) searchString(piece []byte) int {
	if v.escaped {
		v.escaped = false
		return 1
	}
	text, _, hasQuote := bytes.Cut(piece, []byte(`"`))
	backslashes := len(text) - len(bytes.TrimRight(text, `\`))
	v.escaped = backslashes%2 == 1
	if !hasQuote || v.escaped {
		return len(text)
	}
	v.inString, v.found = false, v.depth == 0
	return len(text) + 1
}

// limitedBuffer keeps the first bytes that are written to it, and notes whether there were more.
type limitedBuffer struct {
	limit      int
	data       []byte
	overflowed bool
}

func (b *limitedBuffer) Write(p []byte) (int, error) {
	room := b.limit - len(b.data)
	b.overflowed = b.overflowed || len(p) > room
	b.data = append(b.data, p[:min(room, len(p))]...)
	return len(p), nil
}

func (b *limitedBuffer) reset() { b.data, b.overflowed = b.data[:0], false }
