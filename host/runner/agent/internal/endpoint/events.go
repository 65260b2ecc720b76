package endpoint

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// lenient takes what encoding/json does.
var lenient = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Decode is Unmarshal of encoding/json/v2, which reads an event once where encoding/json reads it twice. Names must match in case.
func Decode(event []byte, into any) error { return jsonv2.Unmarshal(event, into, lenient) }

// events yields the data of each server-sent event that has any, valid until the next. It accepts two
// faults of servers: no blank line after the last event, and none between one event and the next.
func events(source *bufio.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := lineReader{source: source}
		var data []byte
		for {
			line, err := lines.next()
			atEnd := errors.Is(err, io.EOF)
			if err != nil && !atEnd {
				yield(nil, err)
				return
			}
			if value, isData := bytes.CutPrefix(bytes.TrimPrefix(line, byteOrderMark), []byte("data:")); isData {
				data = append(append(data, value...), '\n')
			}
			if len(line) > 0 && !atEnd {
				continue
			}
			if wantsMore := yieldValues(bytes.TrimSpace(data), yield); !wantsMore || atEnd {
				return
			}
			data = data[:0]
		}
	}
}

var byteOrderMark = []byte("\uFEFF")

// yieldValues yields the data of one event, or each line of what turns out to be several. It returns false if yield does.
func yieldValues(data []byte, yield func([]byte, error) bool) bool {
	if bytes.IndexByte(data, '\n') >= 0 && jsontext.Value(data).IsValid(lenient) {
		return yield(data, nil)
	}
	for line := range bytes.Lines(data) {
		if value := bytes.TrimSpace(line); len(value) > 0 && !yield(value, nil) {
			return false
		}
	}
	return true
}

// lineReader splits a stream at each LF, CR or CRLF. Its time is linear in the length of a line, however that arrives.
type lineReader struct {
	source    *bufio.Reader
	line      []byte
	followsCR bool
}

// next returns a line without its end, valid until the next call. With an error, it returns what there was of the line.
func (r *lineReader) next() ([]byte, error) {
	r.line = r.line[:0]
	for {
		first, err := r.source.Peek(1)
		if err != nil {
			return r.line, err
		}
		endsCRLF := r.followsCR && first[0] == '\n'
		r.followsCR = false
		if endsCRLF {
			r.skip(1)
			continue
		}
		arrived, _ := r.source.Peek(r.source.Buffered())
		text, _, _ := bytes.Cut(arrived, []byte("\n"))
		text, _, r.followsCR = bytes.Cut(text, []byte("\r"))
		r.line = append(r.line, text...)
		r.skip(len(text))
		if hasEnded := len(text) < len(arrived); hasEnded {
			r.skip(1)
			return r.line, nil
		}
	}
}

// skip passes over bytes that have arrived, which cannot fail.
func (r *lineReader) skip(n int) { _, _ = r.source.Discard(n) }
