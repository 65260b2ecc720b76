package main

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/host"
)

// pebbleStore commits a synced batch for each command. Pebble groups them into shared fsyncs itself.
type pebbleStore struct {
	db  *pebble.DB
	seq atomic.Uint64
}

type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

// openPebble has the default memtable, with which Pebble soon reuses its log files, and so syncs faster.
func (d syncDelay) openPebble(dir string) (bench.Store, error) { return d.openPebbleWith(dir, 4<<20) }

// openLargePebble has a larger memtable, with which Pebble compacts less.
func (d syncDelay) openLargePebble(dir string) (bench.Store, error) {
	return d.openPebbleWith(dir, 64<<20)
}

func (d syncDelay) openPebbleWith(dir string, memTableSize uint64) (bench.Store, error) {
	opts := &pebble.Options{
		FormatMajorVersion: pebble.FormatNewest, CacheSize: 128 << 20, MemTableSize: memTableSize, Logger: quietLogger{pebble.DefaultLogger},
	}
	// Nearly every lookup is of an id that is not there. Later levels inherit the filter.
	opts.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	if d > 0 {
		opts.FS = pebbleFS{vfs.Default, d}
	}
	db, err := pebble.Open(dir, opts)
	return &pebbleStore{db: db}, err
}

// submit takes no lock between its check and its write, which a real store would need.
func (s *pebbleStore) submit(c *command) error {
	key := slices.Concat([]byte("c"), c.session[:], c.id[:])
	_, value, err := s.db.Get(key)
	if err == nil {
		return errors.Join(errSeen, value.Close())
	}
	if !errors.Is(err, pebble.ErrNotFound) {
		return err
	}
	at := binary.BigEndian.AppendUint64([]byte("e"), s.seq.Add(1))
	batch := s.db.NewBatch()
	return errors.Join(batch.Set(at, []byte(c.text), nil), batch.Set(key, at, nil), batch.Commit(pebble.Sync), batch.Close())
}

func (s *pebbleStore) NewSession() (bench.Session, error) {
	return session{host.NewID(), s.submit}, nil
}

func (s *pebbleStore) Close() error { return s.db.Close() }
