package journal

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
)

// MinSize is the size of the smallest journal.
const MinSize = 16 * BlockSize

// Errors after which a log can still store its entry, by syncing its own segment.
var (
	ErrNoRoom  = errors.New("the journal has no room")
	ErrRetired = errors.New("the journal takes no more records")
	ErrLost    = errors.New("the journal was deleted, moved or replaced")
)

// File is an open journal.
type File interface {
	// WriteSynced returns when data is durable at offset. It returns [ErrLost] if recovery would not find the file.
	WriteSynced(offset int64, data []byte) error
	// Release is called once, when the journal is retired and every log has left.
	// If needed is true, a log left without syncing its segment, and the file must be kept.
	Release(needed bool)
}

// Writer writes one journal. It has no goroutine: the first log to add a
// record to a batch writes that batch, as soon as the one before is durable.
//
// A position counts the bytes since the journal was made, and so grows through its laps.
type Writer struct {
	file      File
	size      int64
	batchSize int64        // the most
	head      atomic.Int64 // the position after the last batch that takes no more records
	hasStale  atomic.Bool

	mu       sync.Mutex
	filling  *batch        // the batch that takes records, if there is one
	latest   chan struct{} // closed when the latest batch is done
	lastLone *Member       // that had the last written batch to itself, if one did
	spare    [][]byte      // buffers of batches that are done
	retired  bool
	needed   bool // a log left without a sync

	members    map[*Member]struct{}
	joins      int64     // ever
	oldest     int64     // no member needs anything before this position
	nextReview int64     // the position at which oldest and stale are next brought up to date
	stale      []*Member // idle members that hold space which will soon be needed
}

type batch struct {
	start    int64
	data     []byte
	lone     *Member         // whose record is its only one so far
	previous <-chan struct{} // closed when the batch before is done
	done     chan struct{}
	err      error // set before done is closed
}

// NewWriter fills an empty file with size bytes of zeros, so that no later
// sync has to record the file's growth. The size is rounded down to whole blocks.
func NewWriter(file File, size int64) (*Writer, error) {
	size = max(MinSize, size/BlockSize*BlockSize)
	zeros := make([]byte, min(size, maxBatchSize))
	// The first write is of one block, so that a device that needs larger ones fails now.
	for offset, n := int64(0), int64(BlockSize); offset < size; offset, n = offset+n, int64(len(zeros)) {
		if err := file.WriteSynced(offset, zeros[:min(n, size-offset)]); err != nil {
			return nil, err
		}
	}
	w := &Writer{
		file: file, size: size, batchSize: min(maxBatchSize, size/16/BlockSize*BlockSize),
		latest: make(chan struct{}), members: map[*Member]struct{}{},
	}
	close(w.latest)
	return w, nil
}

// commit returns when a member's record is durable. If the member's segment is
// synced, the record becomes the only one of the member's that must be kept.
func (w *Writer) commit(m *Member, record []byte, segmentIsSynced bool) error {
	b, isFirst, err := w.add(m, record, segmentIsSynced)
	if err != nil {
		return err
	}
	if isFirst {
		w.flush(b)
	}
	<-b.done
	return b.err
}

func (w *Writer) add(m *Member, record []byte, segmentIsSynced bool) (b *batch, isFirst bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.retired {
		return nil, false, ErrRetired
	}
	if w.filling != nil && int64(len(w.filling.data)+len(record)) > w.batchSize {
		w.stopFilling()
	}
	if w.filling == nil {
		if err := w.startFilling(); err != nil {
			return nil, false, err
		}
		isFirst = true
	}
	b = w.filling
	b.data, b.lone = append(b.data, record...), nil
	if isFirst {
		b.lone = m
	}
	if segmentIsSynced {
		m.needsFrom = b.start
	}
	return b, isFirst, nil
}

// startFilling begins a batch, if a whole one fits without overwriting a record that a member needs.
func (w *Writer) startFilling() error {
	start := w.head.Load()
	if toEnd := w.size - start%w.size; toEnd < w.batchSize {
		start += toEnd
	}
	hasRoom := func() bool { return start+w.batchSize <= w.oldest+w.size }
	if start >= w.nextReview || !hasRoom() {
		w.review(start)
	}
	if !hasRoom() {
		return ErrNoRoom
	}
	var buffer []byte
	if n := len(w.spare); n > 0 {
		buffer, w.spare = w.spare[n-1], w.spare[:n-1]
	}
	w.filling = &batch{start: start, data: startBatch(buffer), previous: w.latest, done: make(chan struct{})}
	w.latest = w.filling.done
	return nil
}

func (w *Writer) stopFilling() {
	w.head.Store(w.filling.start + paddedSize(len(w.filling.data)))
	w.filling = nil
}

// flush writes a batch after the one before it. Until then the batch goes on taking records.
func (w *Writer) flush(b *batch) {
	<-b.previous
	w.gather(b)
	w.mu.Lock()
	if w.filling == b {
		w.stopFilling()
	}
	w.lastLone = b.lone
	retired := w.retired
	w.mu.Unlock()

	b.err = ErrRetired
	if !retired {
		b.data = finishBatch(b.data)
		b.err = w.file.WriteSynced(b.start%w.size, b.data)
	}

	w.mu.Lock()
	// After a failed sync, no later one proves anything.
	w.retired = w.retired || b.err != nil
	w.spare = append(w.spare, b.data)
	w.mu.Unlock()
	close(b.done)
}

// gather yields the processor for as long as that brings a batch more records. The logs that
// the last batch released are about to append again, and would otherwise wait for a whole further write.
// If the last batch released only this one's log, there is nobody to wait for.
func (w *Writer) gather(b *batch) {
	const maxYields = 8
	for yields, before := 0, 0; yields < maxYields; yields++ {
		w.mu.Lock()
		size, isAlone := len(b.data), b.lone != nil && b.lone == w.lastLone
		w.mu.Unlock()
		if isAlone || size == before {
			return
		}
		before = size
		runtime.Gosched()
	}
}

// Size returns the size of the file.
func (w *Writer) Size() int64 { return w.size }

// Retired reports whether the journal takes no more records.
func (w *Writer) Retired() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.retired
}

// Retire refuses all further records. The file is released when the last member has left.
func (w *Writer) Retire() {
	w.mu.Lock()
	isLast := !w.retired && len(w.members) == 0
	w.retired = true
	w.mu.Unlock()
	if isLast {
		w.file.Release(false)
	}
}
