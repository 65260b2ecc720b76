package disk

import (
	"io/fs"
	"os"

	"github.com/refold/refold/eventlog/event"
)

// Dir returns the data directory, as an absolute path.
func (s *Store) Dir() string { return s.root }

// Size returns the bytes in a session's files, as far as they can be seen.
func (s *Store) Size(session event.ID) (size int64) {
	_ = fs.WalkDir(os.DirFS(s.folder(session).path), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
