package disk

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/refold/refold/eventlog"
)

const (
	// descriptorsPerLog is what a loaded session may need at once: its lease, its last
	// segment, and one for a read, a cache or a model call. At rest it holds only the lease.
	descriptorsPerLog = 3
	// minSpareDescriptors are left to the rest of the process, with a 32nd of the limit.
	minSpareDescriptors = 16
	// listingLifetime is how long a count of descriptors is used if it took a listing of them all.
	listingLifetime = time.Second
)

// descriptors is one for all stores, because the limit is the process's.
var descriptors descriptorBudget

// descriptorBudget refuses a new log while the open ones can still get all the descriptors that they need.
type descriptorBudget struct {
	logs atomic.Int64 // that are open, or being opened
	held atomic.Int64 // descriptors of leases and segments

	mu           sync.Mutex
	listedAt     time.Time
	listedOthers int64
}

// CheckSpare implements [eventlog.Limited].
func (*Store) CheckSpare(logs int) error {
	return descriptors.check(descriptors.logs.Load() + int64(logs))
}

// reserve makes room for one more log, or returns an [*eventlog.LimitError].
func (b *descriptorBudget) reserve() error {
	err := b.check(b.logs.Add(1))
	if err != nil {
		b.free()
	}
	return err
}

func (b *descriptorBudget) free() { b.logs.Add(-1) }

// hasPlenty reports whether there is room for twice the logs that are open.
func (b *descriptorBudget) hasPlenty() bool { return b.check(2*b.logs.Load()) == nil }

// check returns an [*eventlog.LimitError] unless the process has room for that many logs in all.
func (b *descriptorBudget) check(logs int64) error {
	limit := descriptorLimit()
	needed := logs*descriptorsPerLog + minSpareDescriptors + limit/32
	others, err := b.heldByOthers()
	if isOutOfDescriptors(err) || needed+others > limit {
		return descriptorLimitError()
	}
	return nil
}

// heldByOthers returns how many descriptors the rest of the process has open.
func (b *descriptorBudget) heldByOthers() (int64, error) {
	// Since 6.2, Linux gives their number as the size of this folder.
	if state, err := statPath("/proc/self/fd"); err == nil && state.size > 0 {
		return max(0, state.size-b.held.Load()), nil
	}
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.listedAt).Abs() > listingLifetime {
		names, err := dir.Readdirnames(0)
		if err != nil {
			return 0, err
		}
		b.listedAt, b.listedOthers = time.Now(), int64(len(names))-b.held.Load()
	}
	// A new descriptor gets the lowest free number, so at least that many are open now.
	return max(0, b.listedOthers, int64(dir.Fd())-b.held.Load()), nil
}

func isOutOfDescriptors(err error) bool { return errors.Is(err, syscall.EMFILE) }

func descriptorLimitError() error {
	return &eventlog.LimitError{Resource: "open files", Limit: descriptorLimit(), Remedy: "raise it with `ulimit -n` or systemd's LimitNOFILE"}
}
