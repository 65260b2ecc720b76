package archive

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// reader reads the lines of an export.
type reader struct {
	text   *bufio.Reader
	buffer []byte                  // for the line being read
	number int                     // of that line
	unread func() (rawLine, error) // what next gives before it reads on
}

type rawLine = line[json.RawMessage]

func (r *reader) readHeader() (header rawLine, err error) {
	text, err := r.nextLine()
	if errors.Is(err, io.EOF) {
		return header, ErrNotExport
	}
	if err != nil {
		return header, err
	}
	err = decodeStrictly(text, &header)
	switch version := header.Export; {
	case version > formatVersion:
		return header, ErrNewer
	case err != nil && version == 0:
		return header, fmt.Errorf("%w (%w)", ErrNotExport, err)
	case err == nil && (version < 1 || header.Session == event.ID{} || header.Child):
		return header, ErrNotExport
	}
	return header, err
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
func (r *reader) next() (l rawLine, err error) {
	if unread := r.unread; unread != nil {
		r.unread = nil
		return unread()
	}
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

// records yields a session's events up to its closing line. At a second header of that session, it keeps that and yields errRestart.
func (r *reader) records(header *rawLine) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		var last event.Seq
		for {
			record, err := r.nextRecord(header, last)
			if errors.Is(err, io.EOF) {
				return
			}
			if !yield(record, err) || err != nil {
				return
			}
			last = record.Seq
		}
	}
}

// nextRecord returns the event after the one at position last, or io.EOF if the session properly ends there.
func (r *reader) nextRecord(header *rawLine, last event.Seq) (eventlog.Record, error) {
	l, err := r.next()
	switch {
	case errors.Is(err, io.EOF):
		return eventlog.Record{}, ErrCutShort
	case err != nil:
		return eventlog.Record{}, err
	case l.End != 0 && l.End != last:
		return eventlog.Record{}, ErrCutShort
	case l.End != 0 && header.Child:
		return eventlog.Record{}, io.EOF
	case l.End != 0:
		_, err := r.nextLine()
		if err != nil {
			return eventlog.Record{}, err // It is io.EOF if nothing follows.
		}
		return eventlog.Record{}, errAfterEnd
	case l.Restart && l.Session == header.Session:
		*header = l
		return eventlog.Record{}, errRestart
	}
	return recordOf(l)
}

func recordOf(l rawLine) (eventlog.Record, error) {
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
