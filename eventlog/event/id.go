package event

import (
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// ID names a session, command, turn, item, approval or prompt. The zero ID means "none".
type ID = uuid.UUID

// IDError reports text that is not an ID.
type IDError struct{ Text string }

func (e *IDError) Error() string {
	return fmt.Sprintf("%.60q is not an id: use a non-zero UUID such as 0198f0aa-1111-7000-8000-0000000000aa", e.Text)
}

// ParseID reads a UUID in its 36-character form, in any letter case.
func ParseID(text string) (ID, error) {
	id, err := uuid.Parse(text)
	if err != nil || len(text) != 36 || id == (ID{}) {
		return ID{}, &IDError{text}
	}
	return id, nil
}

// Derive returns the ID that name has under parent, the same on every machine.
func Derive(parent ID, name string) ID { return uuid.NewSHA1(parent, []byte(name)) }

// Seq is an event's position in its session. The first event is 1, and there are no gaps.
type Seq uint64

// MaxSeq is further than any session gets. Stored data that claims more is refused, so counting never overflows.
const MaxSeq Seq = 1 << 62

// Time is milliseconds since the Unix epoch. It orders nothing within a session; Seq does.
type Time int64

// At converts a wall-clock time.
func At(t time.Time) Time { return Time(t.UnixMilli()) }

// Time returns t in UTC.
func (t Time) Time() time.Time { return time.UnixMilli(int64(t)).UTC() }

// String returns t in RFC 3339 form, with milliseconds.
func (t Time) String() string { return t.Time().Format("2006-01-02T15:04:05.000Z") }

// Duration is a length of time, for packages that read no clock and so do not import package time.
type Duration = time.Duration

// Units of a [Duration].
const (
	Millisecond = time.Millisecond
	Second      = time.Second
	Minute      = time.Minute
	Hour        = time.Hour
)

// Milliseconds converts a stored length of time. One that is too long for a Duration becomes the longest.
func Milliseconds(ms int64) Duration {
	return Duration(min(ms, math.MaxInt64/int64(Millisecond))) * Millisecond
}

// Signature is a digest of a command's payload.
type Signature [16]byte

// MarshalText returns the signature in hexadecimal.
func (s Signature) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (s *Signature) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(s)) {
		return hex.ErrLength
	}
	_, err := hex.Decode(s[:], text)
	return err
}

// Cut returns the longest prefix of text that has at most limit bytes and ends
// on a character boundary. A shortened result does not keep text in memory.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return strings.Clone(text[:limit])
}
