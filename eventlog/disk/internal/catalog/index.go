package catalog

import (
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// index is what one process knows of every session: the latest rows of the
// file, corrected by what it has seen in the folders and read in the logs.
type index struct {
	slots     map[event.ID]int // of each session in entries and keys
	entries   []entry
	keys      []key
	blocks    []block
	postings  postings      // nil until a query needs them
	locations []rowLocation // of every row that has been read from the file

	generation uint64 // of the file that has been read
	offset     int64  // up to which it has been read
	damaged    bool   // it has bytes that are no row
	removals   uint32 // as its header last had it
	liveBytes  int64  // that the latest rows of the sessions that exist take in it

	lastVersion  uint64 // the last that was given to an entry
	savedVersion uint64 // what lastVersion was when the index was last saved
	unsaved      []int  // the slots that may have something to write to the file

	checks checks
}

// checks is how far an index has been compared with the folders.
type checks struct {
	fullCheckDue    bool      // the file has lost rows
	checkedChange   stamp     // the unchecked change that the last full check covered
	hadFullCheck    bool      // there has been a full check in this process
	hadWorkQuery    bool      // there has been a query for work
	uncomparedSlots int       // the slots below it have closed rows that no query for work has compared with their logs
	listedFolder    stamp     // of the sessions folder when it was last listed
	listedRemovals  uint32    // the index's removals at that time
	listedAt        time.Time // when that was, or when the index was made
}

// entry is what an index knows of one session.
type entry struct {
	row
	version      uint64    // changes with the entry, so that what was learned from an older one is dropped
	lastLocation int       // in locations, counted from 1; zero if the file has no row of the session
	sighting     *sighting // nil unless a survey has seen the log since the entry last changed

	hasNoFolder bool // the session has no folder
	mayBeStale  bool // the row is open, and a power cut or a restore may have made it untrue
	unreadable  bool // the log is damaged or too new, and the row is the last one known
	logWasRead  bool // this process has tried to read the log
	unsaved     bool // the file says something else
}

// rowLocation is where the file has a row. The rows of a session form a chain, so that all of them can be erased.
type rowLocation struct {
	offset   int64
	size     int32
	previous int32 // in locations, counted from 1
}

// slotOf returns a session's slot. For a session that is new to the index, it makes one that says that it is gone.
func (x *index) slotOf(session event.ID) int {
	slot, known := x.slots[session]
	if !known {
		slot = len(x.entries)
		x.slots[session] = slot
		x.entries = append(x.entries, entry{row: row{Listing: eventlog.Listing{Session: session}, kind: unknownRow}, hasNoFolder: true})
		x.keys = append(x.keys, noKey)
		if slot%blockSize == 0 {
			x.blocks = append(x.blocks, block{})
		}
		if x.postings != nil {
			x.postings.addID(slot, session)
		}
	}
	return slot
}

// update changes one entry, and keeps all that depends on it in step.
func (x *index) update(slot int, change func(*entry)) {
	e := &x.entries[slot]
	wasUnsaved, formerName := e.unsaved, e.Name
	if !e.hasNoFolder {
		x.liveBytes -= int64(e.size())
	}
	change(e)
	if !e.hasNoFolder {
		x.liveBytes += int64(e.size())
	}
	if e.unsaved && !wasUnsaved {
		x.unsaved = append(x.unsaved, slot)
	}
	x.lastVersion++
	e.version = x.lastVersion
	e.sighting = nil
	x.keys[slot] = e.key()
	x.blocks[slot/blockSize].isExact = false
	if x.postings != nil && e.Name != formerName {
		x.postings.addName(slot, e.Name)
	}
}

// updateIfUnchanged applies change to the entry that seen is a copy of, unless that entry has changed since.
func (x *index) updateIfUnchanged(seen *entry, change func(*entry)) {
	if slot, known := x.slots[seen.Session]; known && x.entries[slot].version == seen.version {
		x.update(slot, change)
	}
}

func markNoFolder(e *entry) {
	e.hasNoFolder = true
	e.unsaved = e.lastLocation != 0
}

// markUnknown has the next query that could match the session read its log.
func markUnknown(e *entry) {
	e.kind = unknownRow
	e.unsaved = true
	e.hasNoFolder = false
	e.unreadable = false
	e.logWasRead = false
}

// catchUp reads the rows that the file has gained, or all of them if it is another file than before.
func (x *index) catchUp(file *contents) error {
	var earlier []entry
	wasCompared := len(x.entries) > 0 && x.checks.uncomparedSlots == 0
	isNewFile := x.slots == nil || x.generation != file.Generation || (file.exists() && file.size < x.offset)
	if isNewFile {
		earlier = x.entries
		x.reset(file)
	}
	x.removals = file.Removals
	if file.exists() {
		if err := x.readRows(file, isNewFile); err != nil {
			x.slots = nil
			return err
		}
	}
	if isNewFile && !wasCompared {
		x.checks.uncomparedSlots = len(x.entries)
	}
	// Keep what was read in logs for which the new file has no row either, since that can have taken long.
	for _, old := range earlier {
		if !old.unsaved || old.hasNoFolder || !old.logWasRead {
			continue
		}
		if _, hasRow := x.slots[old.Session]; !hasRow {
			old.lastLocation = 0
			x.update(x.slotOf(old.Session), func(e *entry) { *e = old })
			x.checks.fullCheckDue = true
		}
	}
	return nil
}

func (x *index) reset(file *contents) {
	expected := int(min(file.size, file.Compacted+compactionSlack) / usualRowSize)
	*x = index{
		slots:       make(map[event.ID]int, expected),
		entries:     make([]entry, 0, file.size/usualRowSize),
		keys:        make([]key, 0, file.size/usualRowSize),
		locations:   make([]rowLocation, 0, file.size/usualRowSize),
		generation:  file.Generation,
		offset:      headerSize,
		lastVersion: x.lastVersion,
		checks:      checks{hadFullCheck: x.checks.hadFullCheck, listedAt: time.Now(), listedFolder: file.Folder},
	}
}

func (x *index) readRows(file *contents, isNewFile bool) error {
	next, damaged, err := scanRows(file.handle, x.offset, file.size, func(r row, offset int64) {
		if r.kind == erasedRow {
			return
		}
		x.update(x.slotOf(r.Session), func(e *entry) {
			x.locations = append(x.locations, rowLocation{offset, int32(r.size()), int32(e.lastLocation)})
			// A row that is appended while this process lives has not been through a power cut.
			*e = entry{row: r, lastLocation: len(x.locations), mayBeStale: isNewFile && r.kind == openRow}
		})
	})
	x.offset = next
	hasLostItsEnd := isNewFile && (next < file.size || file.size < file.Length)
	if damaged || hasLostItsEnd {
		x.damaged = true
		x.checks.fullCheckDue = true
	}
	return err
}
