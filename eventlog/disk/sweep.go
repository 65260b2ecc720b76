package disk

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"time"
)

// sweepInterval is the least time between two sweeps by commits that go through the
// journal. Each of them takes only a few times as long as a look at staging/.
const sweepInterval = 10 * time.Millisecond

// tidy clears up all that dead processes have left.
func (s *Store) tidy() {
	s.sweepStaging()
	s.settleJournals()
}

func (s *Store) sweepStagingIfDue() {
	now, due := int64(time.Since(s.began)), s.nextSweep.Load()
	if now < due {
		return
	}
	if won := s.nextSweep.CompareAndSwap(due, now+int64(sweepInterval)); won {
		s.sweepStaging()
	}
}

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
