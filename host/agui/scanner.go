package agui

import (
	"bytes"
	"errors"
	"io"

	"github.com/refold/refold/host/internal/adapter"
)

// scanner walks a JSON text without keeping any of it. A decoder would hold each whole string,
// and one old message may be larger than all that a request is allowed to keep. The scanner
// finds only where a value ends, so whoever uses a value must still decode it.
type scanner struct {
	in     io.Reader
	buffer []byte
	unread []byte        // a part of buffer
	name   limitedBuffer // of the member that is being read
}

// maxNameBytes is longer than the name of any member that is read.
const maxNameBytes = 64

func newScanner(in io.Reader, buffer []byte) *scanner {
	return &scanner{in: in, buffer: buffer, name: limitedBuffer{limit: maxNameBytes}}
}

// fill reads at least some bytes, once all earlier ones have been used.
func (s *scanner) fill(atLeast int) error {
	n, err := io.ReadAtLeast(s.in, s.buffer, atLeast)
	s.unread = s.buffer[:n]
	return err
}

// start reads past a byte order mark.
func (s *scanner) start() error {
	byteOrderMark := []byte("\uFEFF")
	err := s.fill(len(byteOrderMark))
	s.unread = bytes.TrimPrefix(s.unread, byteOrderMark)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil // What there is may be wrong in a way that says more.
	}
	return err
}

func notJSON(problem string) error {
	return badRequest("the request's body is not valid JSON: %s", problem)
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t') }

// peek returns the next byte that is not white space, and leaves it unread.
func (s *scanner) peek() (byte, error) {
	for {
		for ; len(s.unread) > 0; s.unread = s.unread[1:] {
			if c := s.unread[0]; !isSpace(c) {
				return c, nil
			}
		}
		if err := s.fill(1); err != nil {
			return 0, err
		}
	}
}

// take reads the next byte if it is the wanted one.
func (s *scanner) take(wanted byte) (taken bool, err error) {
	if len(s.unread) == 0 || isSpace(s.unread[0]) {
		if _, err := s.peek(); err != nil {
			return false, err
		}
	}
	if s.unread[0] != wanted {
		return false, nil
	}
	s.unread = s.unread[1:]
	return true, nil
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
	s.unread = s.unread[1:]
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
	name, isQuoted := unquote(s.name.data)
	if !isQuoted {
		return nil, notJSON("a member's name has no quotes")
	}
	return name, s.expect(':', "a colon is missing")
}

// unquote returns a string as it is spelled between its quotes, or false for any other value.
func unquote(spelled []byte) (text []byte, isString bool) {
	if len(spelled) < len(`""`) || spelled[0] != '"' {
		return nil, false
	}
	return spelled[1 : len(spelled)-1], true
}

// copyValue copies the next value as it is spelled.
func (s *scanner) copyValue(to io.Writer) error {
	// Nearly all of a history is strings that end at the next quote.
	if text := s.unread; len(text) > 0 && text[0] == '"' {
		if end := 1 + bytes.IndexByte(text[1:], '"'); end > 0 && text[end-1] != '\\' {
			s.unread = text[end+1:]
			_, err := to.Write(text[:end+1])
			return err
		}
	}
	first, err := s.peek()
	if err != nil {
		return err
	}
	if endsScalar(first) {
		return notJSON("a value is missing")
	}
	for value := (valueEnd{}); !value.found; {
		if len(s.unread) == 0 {
			if err := s.fill(1); err != nil {
				return err
			}
		}
		length := value.search(s.unread)
		if value.depth > adapter.MaxDepth {
			return badRequest("the request's JSON nests deeper than %d levels", adapter.MaxDepth)
		}
		if _, err := to.Write(s.unread[:length]); err != nil {
			return err
		}
		s.unread = s.unread[length:]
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
	end := bytes.IndexByte(piece, '"')
	if end < 0 {
		end = len(piece)
	}
	for i := end - 1; i >= 0 && piece[i] == '\\'; i-- {
		v.escaped = !v.escaped
	}
	if end == len(piece) || v.escaped {
		return end
	}
	v.inString, v.found = false, v.depth == 0
	return end + 1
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
