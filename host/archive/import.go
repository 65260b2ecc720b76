package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const maxLineBytes = 1 << 30

// The ways in which a file as a whole can be wrong. They come wrapped in a [*LineError].
var (
	ErrNotExport = errors.New("this is not the header of a Refold export: make the file with `refold export`, without --markdown")
	ErrNewer     = errors.New("a newer Refold wrote this export: upgrade to import it")
	ErrCutShort  = errors.New("the export is cut short, since its closing line does not follow its last event: copy or export it again")

	errAfterEnd = errors.New("nothing may follow the closing line: import one session at a time")
	errNotEvent = errors.New("an event needs seq, commit, time, kind and event")
	errTime     = errors.New("time must be written as in 2026-01-31T09:30:00.000Z")
	errEncoding = errors.New("the text is not UTF-8")
	errTwoLines = errors.New("a line holds one JSON object, and ends with LF or CRLF")
)

// LineError reports the line of an export that cannot be imported.
type LineError struct {
	Line int // from 1
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Import stores the session that Export wrote, whole or not at all, and never
// replaces one. Line endings, a byte order mark, blank lines and key order do not matter.
func Import(ctx context.Context, h *host.Host, r io.Reader) (host.ID, error) {
	in := &reader{lines: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	in.lines.Buffer(nil, maxLineBytes)
	header, err := in.next()
	switch {
	case header.Export > formatVersion:
		err = ErrNewer
	case errors.Is(err, io.EOF), err == nil && (header.Export != formatVersion || header.Session == event.ID{}):
		err = ErrNotExport
	case err != nil && header.Export == 0 && in.lines.Err() == nil:
		err = fmt.Errorf("%w (%w)", ErrNotExport, err)
	case err == nil:
		err = h.Import(ctx, header.Session, header.Base, in.records)
	}
	_, exists := errors.AsType[*eventlog.ExistsError](err)
	_, storage := errors.AsType[*eventlog.StorageError](err)
	if err != nil && !exists && !storage && ctx.Err() == nil {
		err = &LineError{max(1, in.number), err}
	}
	return header.Session, err
}

type reader struct {
	lines  *bufio.Scanner
	number int
}

// next returns the next line that is not blank, or io.EOF.
func (r *reader) next() (l line[json.RawMessage], err error) {
	for r.lines.Scan() {
		r.number++
		if text := bytes.TrimSpace(r.lines.Bytes()); !utf8.Valid(text) {
			return l, errEncoding
		} else if len(text) > 0 {
			return l, decodeStrictly(text, &l)
		}
	}
	if err := r.lines.Err(); err != nil {
		r.number++
		return l, err
	}
	return l, io.EOF
}

// decodeStrictly refuses unknown members, which would otherwise be lost.
func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the line ends early; %w", ErrCutShort)
	case err == nil && decoder.InputOffset() < int64(len(text)):
		return errTwoLines
	}
	return err
}

func (r *reader) records(yield func(eventlog.Record, error) bool) {
	var last event.Seq
	for {
		l, err := r.next()
		var record eventlog.Record
		switch {
		case errors.Is(err, io.EOF), err == nil && l.End != 0 && l.End != last:
			err = ErrCutShort
		case err == nil && l.End != 0:
			if _, err = r.next(); errors.Is(err, io.EOF) {
				return
			}
			err = errAfterEnd
		case err == nil:
			record, err = recordOf(l)
		}
		if last = record.Seq; !yield(record, err) || err != nil {
			return
		}
	}
}

func recordOf(l line[json.RawMessage]) (eventlog.Record, error) {
	if l.Seq == 0 || l.Commit == 0 || !bytes.HasPrefix(l.Event, []byte("{")) {
		return eventlog.Record{}, errNotEvent
	}
	at, err := time.Parse(time.RFC3339, l.Time)
	if err != nil {
		return eventlog.Record{}, fmt.Errorf("%w, not %.40q", errTime, l.Time)
	}
	e, err := event.Named(l.Kind)
	if err == nil {
		err = decodeStrictly(l.Event, e)
	}
	return eventlog.Record{Record: event.Record{Seq: l.Seq, Time: event.At(at), Event: e}, Commit: l.Commit}, err
}
