package catalog

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/refold/refold/eventlog/event"
)

const (
	fileVersion = 1
	headerSize  = 64

	// compactionSlack is how much the file may grow beyond twice what its latest rows need.
	compactionSlack = 128 << 10

	// readFlags open a file or a folder for reading. The second changes nothing, and saves package os four system calls.
	readFlags = os.O_RDONLY | syscall.O_NONBLOCK
)

// header starts the file, big-endian, and is followed by its CRC32C. Writers overwrite it in place.
type header struct {
	Version uint8
	// NameIsDurable says that a power cut cannot bring back a file that this one replaced.
	NameIsDurable bool
	// RowsAreCurrent says that no outdated row is left to be mended. Refold 0.2.0 clears it, and the next field.
	RowsAreCurrent bool
	// Removals counts the sessions that have left the sessions folder, which no new row shows.
	Removals uint32
	_        [13]byte
	// Generation is random, and changes whenever the file is replaced.
	Generation uint64
	// Compacted is the size that the file had when it was last compacted.
	Compacted int64
	// Length is the size of the file when Folder was recorded. A shorter file has lost rows.
	Length int64
	// Folder is the stamp that the last writer left on the sessions folder.
	Folder stamp
	// Unchecked is zero if, as of Folder, every session has a row. Otherwise it names
	// the last change to the sessions folder that no writer made.
	Unchecked stamp
}

func (h header) encode() []byte {
	data, _ := binary.Append(make([]byte, 0, headerSize), binary.BigEndian, h)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// uncheckedChange names the last change to the sessions folder that no writer recorded,
// given the folder's present stamp. It is zero if there is none.
func (h header) uncheckedChange(folder stamp) stamp {
	if folder == h.Folder {
		return h.Unchecked
	}
	return folder
}

// file is the catalog's file. Writers change it under an exclusive lock on its folder.
type file struct {
	fsys FS
	dir  string
	path string

	mu             sync.Mutex   // queues this process's writers before the lock
	abandonedWaits atomic.Int32 // for the lock, which have yet to end
}

// contents is the file as it was at one moment. If the file is missing,
// or its header is unreadable or of another version, it is all zero.
type contents struct {
	header
	size   int64
	handle *os.File
}

func (c *contents) exists() bool { return c.handle != nil }

func (c *contents) close() {
	if c.exists() {
		_ = c.handle.Close() // It was only read.
	}
}

func (f *file) open() (contents, error) {
	handle, err := os.OpenFile(f.path, readFlags, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return contents{}, nil
	}
	if err != nil {
		return contents{}, err
	}
	opened := contents{handle: handle}
	var data [headerSize]byte
	_, err = handle.ReadAt(data[:], 0)
	if err == nil {
		opened.size, err = handle.Seek(0, io.SeekEnd)
	}
	n, _ := binary.Decode(data[:], binary.BigEndian, &opened.header)
	intact := binary.BigEndian.Uint32(data[n:]) == crc32.Checksum(data[:n], castagnoli)
	if err == nil && intact && opened.Version == fileVersion {
		return opened, nil
	}
	opened.close()
	if errors.Is(err, io.EOF) {
		return contents{}, nil
	}
	return contents{}, err
}

// edit is a writer's hold on the file.
type edit struct {
	*file
	contents
}

// edit calls change under the writers' lock, and again if another writer took over meanwhile.
func (f *file) edit(change func(*edit) error) error {
	for {
		if err := f.editOnce(change); !errors.Is(err, errOvertaken) {
			return err
		}
	}
}

// editOnce is edit for a change that cannot be repeated. After errOvertaken, the change may or may not be in the file.
func (f *file) editOnce(change func(*edit) error) error {
	err := f.underLock(change)
	if !errors.Is(err, errOvertaken) {
		return err
	}
	// What was written for the old file may have landed in the new one.
	for errors.Is(err, errOvertaken) {
		err = f.underLock((*edit).distrust)
	}
	return cmp.Or(err, errOvertaken)
}

func (f *file) underLock(change func(*edit) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	lock, removed, err := f.lockForWriting()
	defer removed.close()
	if err != nil {
		return err
	}
	defer lock.Close()

	e := &edit{file: f}
	defer e.close()
	err = e.begin(removed)
	if err == nil {
		err = change(e)
	}
	if !f.isCurrent(lock) {
		return errOvertaken
	}
	return err
}

// begin opens the file. If there is none, it makes one, with the rows of any that was removed to take over.
func (e *edit) begin(removed contents) (err error) {
	e.contents, err = e.open()
	switch {
	case err != nil:
		return err
	case !e.exists() && removed.exists():
		e.contents = removed
		return e.distrust()
	case !e.exists():
		e.RowsAreCurrent = true
		return e.replace(nil)
	case e.size < e.Length:
		// New rows would make up the length, and hide that a power cut took some.
		e.Unchecked = uniqueStamp()
		return e.writeHeader()
	}
	return nil
}

// distrust has every process read the file anew, and compare its rows with the folders.
func (e *edit) distrust() error {
	e.Unchecked = uniqueStamp()
	return e.compact()
}

func (e *edit) writeHeader() error {
	e.Length = e.size
	return e.fsys.WriteAt(e.path, 0, e.encode())
}

// append adds encoded rows to the file.
func (e *edit) append(rows []byte) error {
	if len(rows) == 0 {
		return nil
	}
	if err := e.fsys.WriteAt(e.path, e.size, rows); err != nil {
		return err
	}
	e.size += int64(len(rows))
	return nil
}

// compactIfGrown compacts the file once it has doubled, which keeps the cost of all compactions linear.
func (e *edit) compactIfGrown() error {
	if e.size <= 2*e.Compacted+compactionSlack {
		return nil
	}
	return e.compact()
}

// compact replaces the file with one that has only the latest row of each session.
// If it drops damage, the new header asks for a check of the folders.
func (e *edit) compact() error {
	var rows []row
	latest := map[event.ID]int{}
	end, damaged, err := scanRows(e.handle, headerSize, e.size, func(r row, _ int64) {
		if r.kind != erasedRow {
			latest[r.Session] = len(rows)
			rows = append(rows, r)
		}
	})
	if err != nil {
		return err
	}
	if damaged || end < e.size {
		e.Unchecked = uniqueStamp()
	}
	var encoded []byte
	for i, r := range rows {
		if latest[r.Session] == i {
			encoded = r.appendTo(encoded)
		}
	}
	return e.replace(encoded)
}

func (f *file) asidePath() string { return f.path + ".new" }

// replace puts a file of the given rows in the place of the present one, if there is one.
func (e *edit) replace(rows []byte) error {
	size := int64(headerSize + len(rows))
	next := e.header
	next.Version, next.NameIsDurable, next.Generation = fileVersion, false, uint64(uniqueStamp())
	next.Compacted, next.Length = size, size
	err := e.fsys.WriteFile(e.asidePath(), append(next.encode(), rows...))
	if err == nil && len(rows) > 0 {
		// Without this, a power cut could cost every row.
		err = e.fsys.Sync(e.asidePath())
	}
	if err == nil {
		err = e.fsys.Rename(e.asidePath(), e.path)
	}
	if err != nil {
		return errors.Join(err, e.fsys.RemoveAll(e.asidePath()))
	}
	e.close()
	e.contents, err = e.open()
	if err == nil && !e.exists() {
		return fs.ErrNotExist
	}
	return err
}

// syncName makes sure that no earlier file can come back in place of this one.
func (e *edit) syncName() error {
	if e.NameIsDurable {
		return nil
	}
	for _, dir := range []string{e.dir, filepath.Dir(e.dir)} {
		if err := e.fsys.Sync(dir); err != nil {
			return err
		}
	}
	e.NameIsDurable = true
	return e.writeHeader()
}

// editDurably is edit for a change that must survive a power cut. Other writers do not wait for its sync.
func (f *file) editDurably(change func(*edit) error) error {
	var generation uint64
	err := f.edit(func(e *edit) error {
		if err := change(e); err != nil {
			return err
		}
		generation = e.Generation
		return e.syncName()
	})
	if err == nil {
		err = f.fsys.Sync(f.path)
	}
	if err != nil {
		return err
	}
	now, err := f.open()
	defer now.close()
	if err != nil || now.Generation == generation {
		return err
	}
	// A compaction came between. It copied the change and synced it, but not yet the file's name.
	return f.edit((*edit).syncName)
}

// discard removes the whole catalog for good. Queries then read the logs, until writers have made a new one.
func (f *file) discard() error {
	if err := f.fsys.RemoveAll(f.dir); err != nil {
		return err
	}
	return f.fsys.Sync(filepath.Dir(f.dir))
}
