package main

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/host"
)

var eventsBucket, commandsBucket = []byte("events"), []byte("commands")

// boltStore groups its own commits, because DB.Batch waits on a timer.
type boltStore struct {
	db *bbolt.DB
	grouper
}

func (d syncDelay) openBolt(dir string) (bench.Store, error) {
	// The free list is rebuilt at open, so not syncing it loses nothing.
	db, err := bbolt.Open(filepath.Join(dir, "sessions.db"), 0o600,
		&bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30})
	if err != nil {
		return nil, err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		_, first := tx.CreateBucket(eventsBucket)
		_, second := tx.CreateBucket(commandsBucket)
		return errors.Join(first, second)
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	s := &boltStore{db: db}
	s.commit = func(commands []*command) error {
		// A commit syncs twice: its pages, and then the page that points to them.
		return (2 * d).after(s.storeAll(commands))
	}
	return s, nil
}

func (s *boltStore) storeAll(commands []*command) error {
	return s.db.Update(func(tx *bbolt.Tx) error {
		events, known := tx.Bucket(eventsBucket), tx.Bucket(commandsBucket)
		events.FillPercent = 1 // It is only appended to.
		for _, c := range commands {
			key := slices.Concat(c.session[:], c.id[:])
			c.seen = known.Get(key) != nil
			if c.seen {
				continue
			}
			seq, err := events.NextSequence()
			at := binary.BigEndian.AppendUint64(nil, seq)
			if err := errors.Join(err, events.Put(at, []byte(c.text)), known.Put(key, at)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *boltStore) NewSession() (bench.Session, error) { return session{host.NewID(), s.submit}, nil }

func (s *boltStore) Close() error { return s.db.Close() }
