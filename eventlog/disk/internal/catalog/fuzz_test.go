package catalog

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// A row with any content and a right checksum must be readable, and hide no row that follows it.
func FuzzRows(f *testing.F) {
	last := row{kind: closedRow, Listing: eventlog.Listing{Session: event.ID{1}, Name: eventlog.Digest{2}, Labels: []eventlog.Digest{{3}}, Due: 4}}
	f.Add(last.appendTo(nil))
	f.Add(row{kind: openRow, outdated: true}.appendTo(nil))
	f.Fuzz(func(t *testing.T, content []byte) {
		if len(content) < rowFixedSize {
			return
		}
		first := make([]byte, rowFixedSize+int(content[5])*digestSize)
		copy(first, content)
		first[0] = rowMagic
		binary.BigEndian.PutUint32(first[1:], crc32.Checksum(first[5:], castagnoli))

		file := last.appendTo(first)
		var rows []row
		next, damaged, err := scanRows(bytes.NewReader(file), 0, int64(len(file)), func(r row, _ int64) { rows = append(rows, r) })
		if err != nil || damaged || next != int64(len(file)) || len(rows) != 2 || !slices.Equal(rows[1].appendTo(nil), last.appendTo(nil)) {
			t.Fatalf("the rows are %+v, up to %d: damaged %v, %v", rows, next, damaged, err)
		}
	})
}
