package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// cacheHeader starts a cache file, big-endian, and a checksum of it follows.
// It names the entry that the data was derived from, which ties the cache to
// one history of one session.
type cacheHeader struct {
	Version       uint8
	At            uint64
	Segment       uint64
	Offset        int64
	Index         uint64
	EntryChecksum uint32
	DataChecksum  uint32
}

const cacheHeaderSize = 1 + 4*8 + 2*4 + 4

// cacheVersion must rise whenever a release folds an existing log into a different state, so that older caches are rebuilt.
const cacheVersion = 1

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
		header.Version == cacheVersion && header.Offset >= 0
	return header, file[cacheHeaderSize:], ok
}

// cacheMark returns an entry that a cache proves was once synced, if there is one.
func (f folder) cacheMark() place {
	for _, kind := range []eventlog.CacheKind{eventlog.SummaryCache, eventlog.StateCache} {
		if h, _, ok := f.readCache(kind, cacheHeaderSize); ok {
			return place{h.Segment, h.Offset, h.Index, h.EntryChecksum}
		}
	}
	return place{}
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
	e := l.extent()
	at := e.last
	if cache.At != e.head || e.sealed != "" {
		at = place{}
		err := l.walk(ctx, cache.At, func(segment uint64, frame eventlog.Frame) bool {
			at = place{segment, frame.Origin.Offset, frame.Index, frame.Checksum}
			return false
		})
		if err != nil || at.index == 0 {
			return err
		}
	}
	header := cacheHeader{cacheVersion, uint64(cache.At), at.segment, at.offset, at.index, at.checksum, l.framer.Sum(cache.Data)}
	file, _ := binary.Append(make([]byte, 0, cacheHeaderSize+len(cache.Data)), binary.BigEndian, header)
	file = binary.BigEndian.AppendUint32(file, l.framer.Sum([]byte(kind), file))
	file = append(file, cache.Data...)

	fsys, path := l.store.opts.FS, l.cachePath(kind)
	err := fsys.WriteFile(path+".new", file)
	if err == nil {
		err = fsys.Rename(path+".new", path)
	}
	if err != nil {
		return storage("write a cache", errors.Join(err, fsys.RemoveAll(path+".new")))
	}
	return nil
}
