package disk

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// beginStaging returns a new path in staging/, which this store's own sweeps pass over until endStaging.
func (s *Store) beginStaging() string {
	name := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.staged[name] = true
	return filepath.Join(s.staging, name)
}

func (s *Store) endStaging(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.staged, filepath.Base(path))
}

func (s *Store) isStaging(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.staged[name]
}

// sweepStaging removes all that has no live owner from staging/, since it holds
// what users said. Every write calls it. What cannot be removed waits for the next.
func (s *Store) sweepStaging() {
	entries, _ := os.ReadDir(s.staging)
	for _, entry := range entries {
		if s.isStaging(entry.Name()) {
			continue
		}
		path := filepath.Join(s.staging, entry.Name())
		if !entry.IsDir() {
			_ = s.opts.FS.RemoveAll(path)
			continue
		}
		// The lock is held during the removal, so that the folder's maker cannot lease it half removed.
		if held, err := lockPath(path, shared); err == nil {
			_ = s.opts.FS.RemoveAll(path)
			_ = held.release()
		}
	}
}
