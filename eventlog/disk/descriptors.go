package disk

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/refold/refold/eventlog"
)

const (
	// descriptorsPerLog is what a loaded session may need at once: its lease, its last
	// segment, and one for a read, a cache or a model call. At rest it holds only the lease.
	descriptorsPerLog = 3
	// minSpareDescriptors are left to the rest of the process, with a 32nd of the limit.
	minSpareDescriptors = 16
)

// descriptors is one for all stores, because the limit is the process's.
var descriptors descriptorBudget

// descriptorBudget refuses a new log while the open ones can still get all the descriptors that they need.
type descriptorBudget struct {
	logs atomic.Int64 // that are open, or being opened
	held atomic.Int64 // descriptors of leases and segments
}

// reserve makes room for one more log, or returns an [*eventlog.LimitError].
func (b *descriptorBudget) reserve() error {
	limit := descriptorLimit()
	needed := b.logs.Add(1)*descriptorsPerLog + minSpareDescriptors + limit/32
	others, err := b.heldByOthers(limit/2 - needed)
	if isOutOfDescriptors(err) || needed+others > limit {
		b.free()
		return descriptorLimitError()
	}
	return nil
}

func (b *descriptorBudget) free() { b.logs.Add(-1) }

// heldByOthers returns how many descriptors the rest of the process has open.
// Counting takes time for each one, so an estimate is returned if it is below plenty.
func (b *descriptorBudget) heldByOthers(plenty int64) (int64, error) {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	// A new descriptor gets the lowest free number, so at least that many are open.
	if estimate := int64(dir.Fd()); estimate < plenty {
		return estimate, nil
	}
	names, err := dir.Readdirnames(0)
	return max(0, int64(len(names))-b.held.Load()), err
}

func isOutOfDescriptors(err error) bool { return errors.Is(err, syscall.EMFILE) }

func descriptorLimitError() error {
	return &eventlog.LimitError{Resource: "open files", Limit: descriptorLimit(), Remedy: "raise it with `ulimit -n` or systemd's LimitNOFILE"}
}
