package disk

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/refold/refold/eventlog/disk/internal/journal"
	"github.com/refold/refold/eventlog/event"
)

var errJournalMissing = errors.New("the journal is missing")

// journalID names a journal. Its file's name is the id in hexadecimal.
type journalID [16]byte

func newJournalID() (id journalID) {
	_, _ = rand.Read(id[:]) // It never fails.
	return id
}

// journalDir reads the journals of a store, whichever hosts wrote them.
// A journal is live while its host holds an exclusive lock on it, and dead for good after that.
type journalDir struct {
	dir string

	mu      sync.Mutex
	indexes map[journalID]cachedIndex // of dead journals, which many sessions may need
	warned  map[journalID]bool        // journals that the operator has been warned of
}

type cachedIndex struct {
	*journal.Index
	file    fileState
	settled map[event.ID]bool // sessions that no longer need the journal
}

func newJournalDir(dir string) *journalDir {
	return &journalDir{dir: dir, indexes: map[journalID]cachedIndex{}, warned: map[journalID]bool{}}
}

func (d *journalDir) path(id journalID) string {
	return filepath.Join(d.dir, hex.EncodeToString(id[:]))
}

func (d *journalDir) list() []journalID {
	entries, _ := os.ReadDir(d.dir)
	var ids []journalID
	for _, entry := range entries {
		if id, err := hex.DecodeString(entry.Name()); err == nil && len(id) == len(journalID{}) {
			ids = append(ids, journalID(id))
		}
	}
	return ids
}

func (d *journalDir) isLive(id journalID) bool {
	live, _ := hasOwner(d.path(id))
	return live
}

// records returns what a journal holds for a ticket, or errJournalMissing.
func (d *journalDir) records(id journalID, ticket journal.Ticket) ([]journal.Record, error) {
	file, err := os.Open(d.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errJournalMissing
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	index, err := d.index(id, file)
	if err != nil {
		return nil, err
	}
	return index.Records(file, ticket)
}

// index returns the index of an open journal. That of a dead one is read only once.
func (d *journalDir) index(id journalID, file *os.File) (*journal.Index, error) {
	state, err := statFile(file)
	if err != nil {
		return nil, err
	}
	// A probe that fails counts as live, so that nothing is cached from a journal that may still change.
	if live, err := hasOwner(d.path(id)); live || err != nil {
		return journal.ReadIndex(file, state.size)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if cached, ok := d.indexes[id]; ok && cached.file == state {
		return cached.Index, nil
	}
	index, err := journal.ReadIndex(file, state.size)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(d.indexes, func(id journalID, _ cachedIndex) bool {
		_, err := statPath(d.path(id))
		return err != nil
	})
	d.indexes[id] = cachedIndex{index, state, map[event.ID]bool{}}
	return index, nil
}

func (d *journalDir) isSettled(id journalID, session event.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.indexes[id].settled[session]
}

func (d *journalDir) markSettled(id journalID, session event.ID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if cached, ok := d.indexes[id]; ok {
		cached.settled[session] = true
	}
}

func (d *journalDir) forget(id journalID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.indexes, id)
}

// markWarned notes that a journal's trouble has been reported, and returns whether it had been before.
func (d *journalDir) markWarned(id journalID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.warned[id]
	d.warned[id] = true
	return before
}
