package metrics

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/refold/refold/eventlog/disk"
)

// Disk returns options for a durable store whose syncs are timed and whose torn tails are counted.
func (m *Metrics) Disk(opts disk.Options) disk.Options {
	opts.FS = timedFS{cmp.Or[disk.FS](opts.FS, disk.OS{}), m.fsync}
	callersHook := opts.OnTornTail
	opts.OnTornTail = func() {
		m.tornTails.Inc()
		if callersHook != nil {
			callersHook()
		}
	}
	return opts
}

type timedFS struct {
	disk.FS
	fsync prometheus.Observer
}

func (t timedFS) Sync(path string) error {
	defer prometheus.NewTimer(t.fsync).ObserveDuration()
	return t.FS.Sync(path)
}

func (t timedFS) OpenWAL(dir string, segmentSize int) (disk.WAL, error) {
	wal, err := t.FS.OpenWAL(dir, segmentSize)
	return timedWAL{wal, t.fsync}, err
}

func (t timedFS) CreateJournal(path string) (disk.JournalFile, error) {
	file, err := t.FS.CreateJournal(path)
	return timedJournal{file, t.fsync}, err
}

type timedJournal struct {
	disk.JournalFile
	fsync prometheus.Observer
}

func (t timedJournal) WriteSynced(offset int64, data []byte) error {
	defer prometheus.NewTimer(t.fsync).ObserveDuration()
	return t.JournalFile.WriteSynced(offset, data)
}

type timedWAL struct {
	disk.WAL
	fsync prometheus.Observer
}

func (t timedWAL) Sync() error {
	defer prometheus.NewTimer(t.fsync).ObserveDuration()
	return t.WAL.Sync()
}
