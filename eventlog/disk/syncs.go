package disk

import (
	"sync"

	"golang.org/x/sync/errgroup"
)

// A sync blocks a thread, and Go is slow to give that thread's processor other work. So the store makes as few as it can.

// sharingFS is an [FS] in which callers that wait to sync the same path share one sync, as a burst of new sessions does for sessions/.
type sharingFS struct {
	FS

	mu     sync.Mutex
	latest map[string]*sharedSync // by path, while it runs or waits to
}

type sharedSync struct {
	hasBegun bool // so it may miss what a later caller has changed
	done     chan struct{}
	err      error // set before done is closed
}

func newSharingFS(fsys FS) *sharingFS { return &sharingFS{FS: fsys, latest: map[string]*sharedSync{}} }

// Sync returns the result of a sync that began after the call.
func (f *sharingFS) Sync(path string) error {
	f.mu.Lock()
	previous := f.latest[path]
	if previous != nil && !previous.hasBegun {
		f.mu.Unlock()
		<-previous.done
		return previous.err
	}
	own := &sharedSync{done: make(chan struct{})}
	f.latest[path] = own
	if previous != nil {
		f.mu.Unlock()
		<-previous.done
		f.mu.Lock()
	}
	own.hasBegun = true
	f.mu.Unlock()

	own.err = f.FS.Sync(path)

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.latest[path] == own {
		delete(f.latest, path)
	}
	close(own.done)
	return own.err
}

// syncTogether makes syncs whose order does not matter, and returns the first error once all have ended.
func (s *Store) syncTogether(syncs ...func() error) error {
	var group errgroup.Group
	// Together they take more descriptors than a log has in reserve.
	if s.opts.SerialSyncs || !descriptors.hasPlenty() {
		group.SetLimit(1)
	}
	for _, sync := range syncs {
		group.Go(sync)
	}
	return group.Wait()
}

// syncOf returns the sync of a path, for syncTogether.
func (s *Store) syncOf(path string) func() error {
	return func() error { return s.opts.FS.Sync(path) }
}
