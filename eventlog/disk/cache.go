package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

var cacheKinds = []eventlog.CacheKind{eventlog.SummaryCache, eventlog.StateCache, eventlog.LedgerCache}

var errEntryGone = errors.New("the entry that it was folded up to cannot be read")

// cacheHeader starts a cache file, big-endian, and a checksum of it follows.
// It names the entry that the data was derived from, which ties the cache to
// one history of one session.
type cacheHeader struct {
	Layout        uint8
	At            uint64
	Segment       uint64
	Offset        int64
	Index         uint64
	EntryChecksum uint32
	DataChecksum  uint32

	// A reader looks for the end of the log from this earlier entry of the same segment.
	ScanOffset int64
	ScanIndex  uint64

	// The marker that was open in that segment, which the reader would otherwise miss. The index is 0 if none was.
	MarkerOffset int64
	MarkerIndex  uint64
}

const cacheHeaderSize = 1 + 4*8 + 2*4 + 4*8 + 4

// cacheLayout is the version of the header. The data is the caller's, and has a version of its own.
const cacheLayout = 2

func (h cacheHeader) scanStart() waypoint {
	return waypoint{segment: h.Segment, offset: h.ScanOffset, index: h.ScanIndex}
}

func (f folder) cachePath(kind eventlog.CacheKind) string {
	return filepath.Join(f.path, string(kind)+".cache")
}

func (f folder) readCache(kind eventlog.CacheKind, limit int64) (header cacheHeader, data []byte, ok bool) {
	file, err := readFile(nil, f.cachePath(kind), 0, limit)
	if err != nil || len(file) < cacheHeaderSize {
		return header, nil, false
	}
	n, _ := binary.Decode(file, binary.BigEndian, &header)
	ok = binary.BigEndian.Uint32(file[n:]) == f.framer.Sum([]byte(kind), file[:n]) &&
		header.Layout == cacheLayout && header.Offset >= 0 && header.ScanOffset >= 0 && header.MarkerOffset >= 0
	return header, file[cacheHeaderSize:], ok
}

// newestCache returns the header of the cache that is written last, or zero if there
// is none. It proves that the entry which it names was once stored.
func (f folder) newestCache() cacheHeader {
	for _, kind := range []eventlog.CacheKind{eventlog.SummaryCache, eventlog.StateCache} {
		if header, _, ok := f.readCache(kind, cacheHeaderSize); ok {
			return header
		}
	}
	return cacheHeader{}
}

func (r *reader) Cache(_ context.Context, kind eventlog.CacheKind) (eventlog.Cache, bool) {
	header, data, ok := r.readCache(kind, toEnd)
	if !ok || event.Seq(header.At) > r.Head() || header.DataChecksum != r.framer.Sum(data) {
		return eventlog.Cache{}, false
	}
	entry, ok := r.peek(header.Segment, header.Offset)
	if !ok || entry.Checksum != header.EntryChecksum || entry.Last() != event.Seq(header.At) {
		return eventlog.Cache{}, false
	}
	return eventlog.Cache{At: event.Seq(header.At), Data: data}, true
}

// PutCache does not sync: a cache that a crash damages fails its checksum.
func (l *log) PutCache(ctx context.Context, kind eventlog.CacheKind, cache eventlog.Cache) error {
	l.cacheMu.Lock()
	defer l.cacheMu.Unlock()
	if l.closed {
		return storageError("write a cache", fs.ErrClosed)
	}
	if err := l.checkFolder(); err != nil {
		return l.typedError("write a cache", err)
	}
	e := l.extent()
	at := e.last
	var err error
	if cache.At != e.head || e.sealed != "" {
		at, err = l.placeOf(ctx, cache.At)
		if err != nil || at.index == 0 {
			return err
		}
	}
	// A cache beside a log that lacks its entry would make that log look cut short.
	if entry, ok := l.peek(at.segment, at.offset); !ok || entry.Checksum != at.checksum {
		return l.typedError("write a cache", errEntryGone)
	}
	scanFrom := e.scanStartFor(at)
	header := cacheHeader{
		Layout: cacheLayout, At: uint64(cache.At), DataChecksum: l.framer.Sum(cache.Data),
		Segment: at.segment, Offset: at.offset, Index: at.index, EntryChecksum: at.checksum,
		ScanOffset: scanFrom.offset, ScanIndex: scanFrom.index,
	}
	if e.marker != nil && e.last.segment == at.segment {
		header.MarkerOffset, header.MarkerIndex = e.marker.offset, e.marker.index
	}
	file, _ := binary.Append(make([]byte, 0, cacheHeaderSize+len(cache.Data)), binary.BigEndian, header)
	file = binary.BigEndian.AppendUint32(file, l.framer.Sum([]byte(kind), file))
	file = append(file, cache.Data...)

	fsys, path := l.store.opts.FS, l.lease.folder.cachePath(kind)
	err = fsys.WriteFile(path+".new", file)
	if err == nil {
		err = fsys.Rename(path+".new", path)
	}
	if err != nil {
		return l.typedError("write a cache", errors.Join(err, fsys.RemoveAll(path+".new")))
	}
	return nil
}

// removeCachesPastEnd removes the caches of entries that were lost with their journal.
func (l *log) removeCachesPastEnd() error {
	for _, kind := range cacheKinds {
		if header, _, ok := l.readCache(kind, cacheHeaderSize); ok && header.Index > l.end.last.index {
			if err := l.store.opts.FS.RemoveAll(l.lease.folder.cachePath(kind)); err != nil {
				return err
			}
		}
	}
	return l.store.opts.FS.Sync(l.lease.folder.path)
}

// scanStartFor returns a waypoint at least one span before an entry, in the same segment.
// A reader that starts there learns the waypoints that a read of the latest events needs.
func (e *end) scanStartFor(at place) waypoint {
	if n := e.waypointsBefore(at.index + 1); n >= 2 && e.waypoints[n-2].segment == at.segment {
		return e.waypoints[n-2]
	}
	return startOf(at.segment)
}
