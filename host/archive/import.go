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

	errRestart     = errors.New("the export starts again")
	errLineTooLong = fmt.Errorf("a line may have up to %d GiB", maxLineBytes>>30)
	errAfterEnd    = errors.New("nothing may follow the closing line: import one session at a time")
	errNotEvent    = errors.New("an event needs seq, commit, time, kind and event")
	errTime        = errors.New("time must be written as in 2026-01-31T09:30:00.000Z")
	errEncoding    = errors.New("the text is not UTF-8")
	errTwoLines    = errors.New("a line holds one JSON object, and ends with LF or CRLF")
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
	in := &reader{text: bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)}
	err := in.readHeader()
	if err == nil {
		err = in.store(ctx, h)
	}
	if err != nil && ctx.Err() == nil && !fromStore(err) {
		err = &LineError{max(1, in.number), err}
	}
	return in.header.Session, err
}

// fromStore reports whether err is no fault of the file.
func fromStore(err error) bool {
	_, exists := errors.AsType[*eventlog.ExistsError](err)
	_, storage := errors.AsType[*eventlog.StorageError](err)
	_, limit := errors.AsType[*eventlog.LimitError](err)
	return exists || storage || limit
}

// reader reads the lines of an export.
type reader struct {
	text   *bufio.Reader
	buffer []byte                // for the line being read
	number int                   // of that line
	header line[json.RawMessage] // the latest one
}

// store imports the events that follow the last header.
func (r *reader) store(ctx context.Context, h *host.Host) error {
	for {
		err := h.Import(ctx, r.header.Session, r.header.Base, r.records)
		if !errors.Is(err, errRestart) {
			return err
		}
	}
}

func (r *reader) readHeader() error {
	text, err := r.nextLine()
	if errors.Is(err, io.EOF) {
		return ErrNotExport
	}
	if err != nil {
		return err
	}
	err = decodeStrictly(text, &r.header)
	switch version := r.header.Export; {
	case version > formatVersion:
		return ErrNewer
	case err != nil && version == 0:
		return fmt.Errorf("%w (%w)", ErrNotExport, err)
	case err == nil && (version < 1 || r.header.Session == event.ID{}):
		return ErrNotExport
	}
	return err
}

// nextLine returns the next line that is not blank, or io.EOF. The line is valid until the next call.
func (r *reader) nextLine() ([]byte, error) {
	for {
		r.buffer = r.buffer[:0]
		err := bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) && len(r.buffer) <= maxLineBytes {
			var piece []byte
			piece, err = r.text.ReadSlice('\n')
			r.buffer = append(r.buffer, piece...)
		}
		if errors.Is(err, io.EOF) && len(r.buffer) == 0 {
			return nil, io.EOF
		}
		r.number++
		switch text := bytes.TrimSpace(r.buffer); {
		case len(r.buffer) > maxLineBytes:
			return nil, errLineTooLong
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case len(text) > 0:
			return text, nil
		}
	}
}

// next decodes the next line that is not blank, or returns io.EOF.
func (r *reader) next() (l line[json.RawMessage], err error) {
	text, err := r.nextLine()
	if err == nil {
		err = decodeStrictly(text, &l)
	}
	return l, err
}

// decodeStrictly refuses unknown members, which would otherwise be lost.
func decodeStrictly(text []byte, into any) error {
	if !utf8.Valid(text) {
		return errEncoding
	}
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

// records yields the events up to the closing line, or errRestart at a second header.
func (r *reader) records(yield func(eventlog.Record, error) bool) {
	var last event.Seq
	for {
		record, err := r.nextRecord(last)
		if errors.Is(err, io.EOF) {
			return
		}
		if !yield(record, err) || err != nil {
			return
		}
		last = record.Seq
	}
}

// nextRecord returns the event after the one at position last, or io.EOF if the export properly ends there.
func (r *reader) nextRecord(last event.Seq) (eventlog.Record, error) {
	l, err := r.next()
	switch {
	case errors.Is(err, io.EOF):
		return eventlog.Record{}, ErrCutShort
	case err != nil:
		return eventlog.Record{}, err
	case l.End != 0 && l.End != last:
		return eventlog.Record{}, ErrCutShort
	case l.End != 0:
		_, err := r.nextLine()
		if err != nil {
			return eventlog.Record{}, err // It is io.EOF if nothing follows.
		}
		return eventlog.Record{}, errAfterEnd
	case l.Restart && l.Session == r.header.Session:
		r.header = l
		return eventlog.Record{}, errRestart
	}
	return recordOf(l)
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
