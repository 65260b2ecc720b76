package disk

import (
	"context"
	"iter"
	"path/filepath"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk/internal/catalog"
	"github.com/refold/refold/eventlog/event"
)

func (s *Store) newCatalog() *catalog.Catalog {
	return catalog.New(filepath.Join(s.root, "catalog"), s.opts.FS, sessionFolders{s}, s.opts.Logger)
}

// Find implements [eventlog.Catalog].
func (s *Store) Find(ctx context.Context, query eventlog.Query, describe eventlog.Describer) iter.Seq2[eventlog.Listing, error] {
	return s.catalog.Find(ctx, query, describe)
}

// Count implements [eventlog.Catalog].
func (s *Store) Count(ctx context.Context, query eventlog.Query, describe eventlog.Describer) (int, error) {
	return s.catalog.Count(ctx, query, describe)
}

// MendCatalog implements [eventlog.Mender].
func (s *Store) MendCatalog(ctx context.Context, describe eventlog.Describer) error {
	return storageError("mend the catalog", s.catalog.Mend(ctx, describe))
}

// sessionFolders shows a store's folders to its catalog.
type sessionFolders struct{ *Store }

func (s sessionFolders) Dir() string { return s.sessions }

func (s sessionFolders) NewestSegment(session event.ID) (uint64, error) {
	segments, err := s.folder(session).segments()
	if err != nil {
		return 0, err
	}
	return segments[len(segments)-1], nil
}

func (s sessionFolders) SegmentPath(session event.ID, segment uint64) string {
	return s.folder(session).segmentPath(segment)
}
