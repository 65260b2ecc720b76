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

// crowdSize is how many of a store's own folders in staging/ make it slow to look through. If each
// write still looked, a burst of new sessions would take time in the square of their number.
const crowdSize = 16

// tidy clears up all that dead processes have left.
func (s *Store) tidy() {
	s.sweepStaging()
	s.settleJournals()
}

// tidyUnlessCrowded is tidy for the writes that come in bursts.
func (s *Store) tidyUnlessCrowded() {
	s.sweepStagingUnlessCrowded()
	s.settleJournals()
}

func (s *Store) sweepStagingUnlessCrowded() {
	if s.crowds() == 0 {
		s.sweepStaging()
	} else {
		s.sweepStagingIfDue()
	}
}

// sweepStagingIfDue puts the next sweep off by one more interval for each crowd.
func (s *Store) sweepStagingIfDue() {
	now, due := int64(time.Since(s.began)), s.nextSweep.Load()
	if now < due {
		return
	}
	if won := s.nextSweep.CompareAndSwap(due, now+int64(sweepInterval)*(1+s.crowds())); won {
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

// crowds returns how many times crowdSize folders this store has in staging/.
func (s *Store) crowds() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(len(s.staged) / crowdSize)
}

func (s *Store) isStaging(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.staged[name]
}

// sweepStaging removes all that has no live owner from staging/, since it holds
// what users said. What cannot be removed waits for the next sweep.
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
