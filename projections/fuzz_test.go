package projections_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// FuzzCursor checks that a cursor has exactly one spelling, and that the
// spellings of one session's cursors sort as the view does.
func FuzzCursor(f *testing.F) {
	session := event.ID{0xab}
	f.Add(projections.Cursor{Session: session, Seq: 15}.String(), uint64(16), uint32(0))
	f.Add(projections.Cursor{Session: session, Seq: 15, Delta: 10}.String(), uint64(15), uint32(9))
	f.Add(projections.Cursor{Session: session, Seq: 15, Text: projections.TextOffsets{Reasoning: 7}}.String(), uint64(15), uint32(1))
	f.Add("v1::.", uint64(0), uint32(0))

	f.Fuzz(func(t *testing.T, text string, seq uint64, delta uint32) {
		cursor, err := projections.ParseCursor(text)
		if err != nil {
			if _, typed := errors.AsType[*projections.CursorError](err); !typed || len(err.Error()) > 2<<10 {
				t.Fatalf("got a %T of %d bytes, want a short CursorError", err, len(err.Error()))
			}
			return
		}
		if cursor.String() != text {
			t.Fatalf("%q is a second spelling of %q", text, cursor)
		}
		other := projections.Cursor{Session: cursor.Session, Seq: event.Seq(seq), Delta: delta}
		if parsed, err := projections.ParseCursor(other.String()); parsed != other {
			t.Fatalf("%q parses as %q, %v", other, parsed, err)
		}
		want := cmp.Or(cmp.Compare(cursor.Seq, other.Seq), cmp.Compare(cursor.Delta, other.Delta),
			cmp.Compare(cursor.Text.Message, 0), cmp.Compare(cursor.Text.Reasoning, 0))
		if got := strings.Compare(text, other.String()); got != want {
			t.Fatalf("%q and %q compare as %d, want %d", text, other, got, want)
		}
	})
}
