package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// An open row states a time up to which the session may have been updated. The allowance is how many
// milliseconds ahead that time is set, and it grows while commits keep coming. So a busy session writes one row a second, and a query
// reads few logs to put the sessions that were open in their exact order.
const (
	minAllowance event.Time = 4
	maxAllowance event.Time = 1024
)

var (
	errNoRoomForRow = errors.New("there is no room for a row")
	errFolderIsGone = errors.New("the session's folder was deleted, moved or replaced")
)

// Writer keeps the row of one leased session true. Only the holder of the lease calls its methods.
type Writer struct {
	catalog *Catalog
	session event.ID
	folder  fs.FileInfo // the one that is leased

	stored  atomic.Pointer[eventlog.Listing] // as of the last durable commit, or nil if not known
	pending *eventlog.Listing                // as of the commit being written

	row       row        // the last one written; it is zero before the first, and after a failure
	allowance event.Time // of that row
}

// Writer returns the writer for a session that the caller has just leased. It writes nothing before a commit.
func (c *Catalog) Writer(session event.ID) *Writer { return &Writer{catalog: c, session: session} }

// register lets this process's queries ask the writer instead of reading its log.
func (w *Writer) register() {
	if w.folder == nil {
		w.folder, _ = os.Stat(w.catalog.folderOf(w.session))
		w.catalog.writers.Store(w.session, w)
		w.catalog.hasWritten.Store(true)
	}
}

// BeforeCommit prepares the catalog for a commit with the given listing, which is nil if it does
// not change. After an error the commit must not be written, as a crash could then hide it.
func (w *Writer) BeforeCommit(listing *eventlog.Listing) error {
	next := cmp.Or(listing, w.stored.Load())
	w.pending = next
	var err error
	switch {
	case w.row.kind == unknownRow: // Such a row is true of any commit.
	case w.row.kind != openRow, !slices.Equal(next.Labels, w.row.Labels), next.Parent != w.row.Parent:
		w.register()
		err = w.write(w.unknownRow(next), w.catalog.file.editDurably)
	case next.Pool != w.row.Pool, next.Name != w.row.Name:
		err = w.write(w.unknownRow(next), w.catalog.file.edit)
	case !w.row.allowsFor(next):
		err = w.write(w.widenedRow(next), w.catalog.file.edit)
	}
	return w.catalog.discardIfFailed(err)
}

// AfterCommit notes that the commit has become durable.
func (w *Writer) AfterCommit() {
	w.stored.Store(w.pending)
	if w.row.kind == unknownRow && w.pending != nil {
		w.catalog.warn(w.write(w.narrowRow(), w.catalog.file.edit))
	}
}

// Rest says that the session lies still, and clears the flags that it no longer has. They are
// left set between commits, so that a busy session does not write two rows for each turn.
func (w *Writer) Rest() {
	if w == nil || w.row.kind != openRow || w.row.resting || w.stored.Load() != w.pending {
		return
	}
	r := w.narrowRow()
	r.resting = true
	w.catalog.warn(w.write(r, w.catalog.file.edit))
}

// Close ends the writer. Call it after the log's last write, and before the lease is freed.
// allStored says that every commit since the lease was taken is durable in the log.
func (w *Writer) Close(allStored bool) {
	if w == nil || w.folder == nil {
		return
	}
	c, leased, stored := w.catalog, w.folder, w.stored.Load()
	w.folder = nil
	c.writers.CompareAndDelete(w.session, w)
	current, err := os.Stat(c.folderOf(w.session))
	switch {
	case err != nil:
	case !os.SameFile(current, leased):
		// The folder was replaced under this writer, whose rows may have overridden those of its new one.
		c.warn(w.write(w.unknownRow(nil), c.file.edit))
	case allStored && stored != nil:
		if end, err := c.tailOf(w.session); err == nil {
			c.warn(w.write(row{Listing: *stored, kind: closedRow, tail: end}, c.file.edit))
		}
		c.saveIfIdle()
	}
}

func (w *Writer) unknownRow(lastKnown *eventlog.Listing) row {
	r := row{kind: unknownRow}
	if lastKnown != nil {
		r.Listing = *lastKnown
	}
	r.Session = w.session
	return r
}

// narrowRow returns an open row with exactly the flags that are stored.
func (w *Writer) narrowRow() row {
	stored := w.stored.Load()
	w.allowance = minAllowance
	return row{Listing: *stored, kind: openRow, until: stored.Updated + w.allowance}
}

// widenedRow returns an open row that is true whether or not the commit with the next listing gets stored.
func (w *Writer) widenedRow(next *eventlog.Listing) row {
	switch overrun := next.Updated - w.row.until; {
	case overrun > maxAllowance:
		w.allowance = minAllowance
	case overrun > 0:
		w.allowance = min(4*w.allowance, maxAllowance)
	}
	r := w.row
	r.resting = false
	r.Updated = min(w.stored.Load().Updated, next.Updated)
	r.until = max(r.until, next.Updated+w.allowance)
	r.addState(next)
	return r
}

// addState makes an open row allow for the flags, marks and due time of a listing too.
func (r *row) addState(from *eventlog.Listing) {
	r.Unfinished = r.Unfinished || from.Unfinished
	r.Waiting = cmp.Or(from.Waiting, r.Waiting)
	r.Marks |= from.Marks
	if r.Due == 0 || from.Due != 0 && from.Due < r.Due {
		r.Due = from.Due
	}
}

// allowsFor reports whether an open row is true of a session with the given state and time.
func (r *row) allowsFor(listing *eventlog.Listing) bool {
	allowed, wanted := stateKey(&r.Listing), stateKey(listing)
	return !r.resting && allowed.admits(&wanted) && listing.Updated >= r.Updated && listing.Updated <= r.until
}

// write appends a row, by way of one of the file's two kinds of edit.
func (w *Writer) write(r row, withLock func(func(*edit) error) error) error {
	r.Session = w.session
	w.row = row{}
	err := withLock(func(e *edit) error {
		// Under the lock, so that no row of a fenced session can follow its erasure.
		if w.hasLostFolder() {
			return errFolderIsGone
		}
		err := e.append(r.appendTo(nil))
		if errors.Is(err, syscall.ENOSPC) {
			return fmt.Errorf("%w: %w", errNoRoomForRow, err)
		}
		if err != nil {
			return err
		}
		w.catalog.warn(e.compactIfGrown())
		return nil
	})
	if err == nil {
		w.row = r
	}
	return err
}

func (w *Writer) hasLostFolder() bool {
	current, err := os.Stat(w.catalog.folderOf(w.session))
	return errors.Is(err, fs.ErrNotExist) || err == nil && w.folder != nil && !os.SameFile(current, w.folder)
}

// Add calls publish, which moves a new and leased session into the sessions folder, and returns
// that session's writer. The listing is nil if it is not known. The only error is that of publish.
func (c *Catalog) Add(session event.ID, listing *eventlog.Listing, publish func() error) (*Writer, error) {
	w := c.Writer(session)
	w.pending = listing
	w.stored.Store(listing)
	first := w.unknownRow(nil)
	if listing != nil {
		first = w.narrowRow()
		first.Session = session
	}
	// This row needs no sync. If a power cut takes it, the header will not match the folder or the file.
	recorded, err := c.changeFolder(publish, func(e *edit) error { return e.append(first.appendTo(nil)) })
	if err != nil {
		return nil, err
	}
	if recorded {
		w.row = first
	}
	w.register()
	c.saveIfIdle()
	return w, nil
}

// changeFolder calls rename, which adds a session to the sessions folder or takes one out. It then calls
// record, and notes in the header that this change was a writer's. The only error is that of rename.
func (c *Catalog) changeFolder(rename func() error, record func(*edit) error) (recorded bool, err error) {
	dir := c.sessions.Dir()
	renameWasCalled := false
	var renameErr error
	editErr := c.file.editOnce(func(e *edit) error {
		before, err := stampFolder(dir)
		if err != nil {
			return err
		}
		e.Unchecked = e.uncheckedChange(before.stamp)
		if e.size == headerSize && isEmpty(dir) {
			e.Unchecked = 0
		}
		renameWasCalled = true
		renameErr = rename()
		if renameErr != nil {
			return nil
		}
		e.Folder, err = restampFolder(dir)
		if err != nil {
			return err
		}
		if err := record(e); err != nil {
			return err
		}
		if err := e.writeHeader(); err != nil {
			return err
		}
		return e.compactIfGrown()
	})
	c.warn(editErr)
	if !renameWasCalled {
		renameErr = rename()
	}
	return editErr == nil, renameErr
}

func isEmpty(dir string) bool {
	handle, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer handle.Close()
	_, err = handle.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
