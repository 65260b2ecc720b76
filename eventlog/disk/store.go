// Package disk is the durable store: one folder and one tidwall/wal for each
// session. README.md draws the bytes.
//
// tidwall/wal only appends here. It has no checksums, locks or directory syncs,
// and opening it is a write, so every read goes through this package's scanner.
package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/catalog"
	"github.com/refold/refold/eventlog/disk/internal/relay"
	"github.com/refold/refold/eventlog/event"
)

// Options adjusts a store. The zero value is right for production.
type Options struct {
	FS          FS           // default: OS
	SegmentSize int          // default: 1 MiB
	Logger      *slog.Logger // default: slog.Default()
	OnTornTail  func()       // called for each torn tail that is set aside

	// JournalSize is the size of the file through which a busy store's sessions share
	// their syncs. The default is from 16 to 64 MiB, by the number
	// of sessions that are open when it is made. If it is negative, each session syncs its own log.
	JournalSize int
	// JournalAfter is how many commits in five seconds make a store busy. The default is 256.
	JournalAfter int

	// SerialSyncs makes a session's syncs one at a time, which is slower, for an FS whose calls must repeat exactly.
	SerialSyncs bool
}

// Store is an [eventlog.Store] in a data directory that many processes may share.
type Store struct {
	opts     Options
	root     string
	sessions string
	staging  string
	fenced   string
	catalog  *catalog.Catalog

	writer writerID
	relay  *relay.Server

	journals   *journalDir
	ownJournal ownJournal

	began     time.Time
	nextSweep atomic.Int64 // as a duration since began

	mu       sync.Mutex
	prepared fileID          // the sessions/ whose name this process has made durable
	staged   map[string]bool // the names in staging/ that this store is working on
}

// New returns the store in dir. It touches nothing: dir is created with the first session.
// On a system other than Unix, every method that would take a lease refuses.
func New(dir string, opts Options) (*Store, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, storageError("resolve the data directory", err)
	}
	opts.FS = newSharingFS(cmp.Or[FS](opts.FS, OS{}))
	opts.SegmentSize = cmp.Or(opts.SegmentSize, 1<<20)
	opts.JournalAfter = cmp.Or(opts.JournalAfter, 256)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	s := &Store{
		opts: opts, root: root, sessions: filepath.Join(root, "sessions"), staging: filepath.Join(root, "staging"),
		fenced: filepath.Join(root, "fenced"), writer: newWriterID(),
		journals: newJournalDir(filepath.Join(root, "journals")), began: time.Now(), staged: map[string]bool{},
	}
	s.catalog = s.newCatalog()
	s.relay = relay.NewServer(s.relayDir(), s.writer.String(), opts.Logger)
	return s, nil
}

// Durable returns true.
func (*Store) Durable() bool { return true }

// Abilities implements [eventlog.Store].
func (s *Store) Abilities() eventlog.Abilities {
	return eventlog.Abilities{Catalog: s, Mender: s, Surveyor: s, Salvager: s, Relay: s, Fencer: s, Prober: s, Limited: s}
}

func (s *Store) folder(session event.ID) folder {
	return folder{session, filepath.Join(s.sessions, session.String()), eventlog.NewFramer(session), s.journals}
}

// Open implements [eventlog.Store]. When the process is short of descriptors, the error is an [*eventlog.LimitError].
func (s *Store) Open(ctx context.Context, session event.ID) (eventlog.Log, error) {
	if err := admitLog(ctx); err != nil {
		return nil, err
	}
	f := s.folder(session)
	lease, err := s.leaseFor(ctx, f)
	if err != nil {
		descriptors.free()
		return nil, err
	}
	l, err := s.load(f, lease)
	if err != nil {
		descriptors.free()
		return nil, errors.Join(err, lease.release())
	}
	if l.end.journalMissing {
		s.warnOfMissingJournal(f, l.end.marker)
	}
	s.ownJournal.logOpened()
	return l, nil
}

func (s *Store) warnOfMissingJournal(f folder, m *marker) {
	s.opts.Logger.Warn("a session was copied while in use, or its journal was removed: it opens with the commits that are intact, and may lack its last ones",
		"session", f.session, "journal", s.journals.path(m.journal))
}

// admitLog reserves descriptors for one more open log, unless there is a reason to open none.
func admitLog(ctx context.Context) error {
	if err := cmp.Or(checkPlatform(), ctx.Err()); err != nil {
		return err
	}
	return descriptors.reserve()
}

// load returns the writer of a stored log whose lease was just taken.
func (s *Store) load(f folder, lease *lease) (*log, error) {
	// tidwall/wal trusts every length in the last segment, so check all of it.
	end, err := f.findEnd(wholeSegment)
	if err != nil {
		return nil, err
	}
	l := &log{reader: reader{folder: f, end: end}, store: s, lease: lease, catalogRow: s.catalog.Writer(f.session), needsMend: true}
	if err := cmp.Or(l.trackTail(), l.checkFolder()); err != nil {
		return nil, l.typedError("look at the log", err)
	}
	return l, nil
}

// Read implements [eventlog.Store].
func (s *Store) Read(ctx context.Context, session event.ID) (eventlog.Reader, error) {
	f := s.folder(session)
	var failure error
	// A writer that mends or prunes meanwhile can make a log seem damaged. Real damage stays.
	for range 4 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		end, err := f.findEnd(sinceCache)
		if _, absent := errors.AsType[*eventlog.NotFoundError](err); absent {
			return nil, err
		}
		if err != nil {
			failure = err
			continue
		}
		if end.journalMissing {
			if warned := s.journals.markWarned(end.marker.journal); !warned {
				s.warnOfMissingJournal(f, end.marker)
			}
		}
		failure = s.syncEnd(f, end)
		if failure == nil {
			return &reader{folder: f, end: end}, nil
		}
		// A failed fsync is not tried again: the second would succeed and store nothing.
		if !errors.Is(failure, fs.ErrNotExist) {
			break
		}
	}
	return nil, failure
}

// syncEnd syncs what the last entry of a log may depend on.
func (s *Store) syncEnd(f folder, e end) (err error) {
	if e.sealed != closedSeal && e.sealed != createdSeal {
		err = s.syncForReading(f.segmentPath(e.last.segment))
	}
	// With either of these a new log ends, whose folder may not have its name for good yet.
	if err == nil && (e.sealed == createdSeal || e.endsWithMarker()) {
		err = s.syncForReading(s.sessions)
	}
	return f.failure("sync the log before reading it", err)
}

// syncForReading makes what a writer may not have synced yet safe to show.
// A file system that cannot be written has nothing to sync.
func (s *Store) syncForReading(path string) error {
	if err := s.opts.FS.Sync(path); !errors.Is(err, syscall.EROFS) && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// Leased implements [eventlog.Store].
func (s *Store) Leased(_ context.Context, session event.ID) (bool, error) {
	return s.folder(session).isLeased()
}

// List implements [eventlog.Store].
func (s *Store) List(context.Context) ([]event.ID, error) {
	sessions, err := listFolders(s.sessions)
	return sessions, storageError("list sessions", err)
}

// listFolders returns the sessions that have a folder in dir, which need not exist.
func listFolders(dir string) ([]event.ID, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var sessions []event.ID
	for _, entry := range entries {
		if id, err := event.ParseID(entry.Name()); err == nil && id.String() == entry.Name() && !entry.Type().IsRegular() {
			sessions = append(sessions, id)
		}
	}
	return sessions, nil
}

// storageError types an error from the operating system.
func storageError(op string, err error) error {
	if err == nil {
		return nil
	}
	if isOutOfDescriptors(err) {
		return descriptorLimitError()
	}
	return &eventlog.StorageError{Op: op, Err: err}
}
