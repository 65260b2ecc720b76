package postgres

import (
	"slices"
	"sync"
)

const (
	// maxBatchBytes bounds the frames that one statement carries, unless one frame alone is larger.
	maxBatchBytes = 4 << 20

	// A batch usually waits for the one before it, and grows meanwhile. Once it has this many commits, growing
	// saves little more, so it is sent at once. The host, the server and its disk then work at the same time.
	minOverlappingBatch = 64

	// maxBatchesInFlight leaves one connection for other writes.
	maxBatchesInFlight = maxWriteConns - 1
)

// appendQueue makes the commits that wait together share one transaction. It has no
// goroutine: the caller whose commit is first in a batch sends it, so a lone commit waits for nobody.
type appendQueue struct {
	mu              sync.Mutex
	waiting         []*pendingAppend
	batchesInFlight int
}

// submit returns once p has been passed to send as part of a batch, by this caller or by another.
func (q *appendQueue) submit(p *pendingAppend, send func([]*pendingAppend)) {
	if frameSize(p.commit) > maxBatchBytes {
		send([]*pendingAppend{p}) // It goes alone, since it would hold up the queue.
		return
	}
	p.wake = make(chan []*pendingAppend, 1)
	q.add(p)
	batch := <-p.wake
	if batch == nil {
		return
	}
	send(batch)
	q.finishBatch()
	for _, other := range batch[1:] {
		other.wake <- nil
	}
}

func (q *appendQueue) add(p *pendingAppend) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, p)
	q.startBatchIfDue()
}

func (q *appendQueue) finishBatch() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batchesInFlight--
	q.startBatchIfDue()
}

// startBatchIfDue gives as many waiting commits as fit in a batch to the first one's caller. It needs mu held.
func (q *appendQueue) startBatchIfDue() {
	minCommits := 1
	if q.batchesInFlight > 0 {
		minCommits = minOverlappingBatch
	}
	if len(q.waiting) < minCommits || q.batchesInFlight == maxBatchesInFlight {
		return
	}
	count, size := 0, 0
	for count < len(q.waiting) && size+frameSize(q.waiting[count].commit) <= maxBatchBytes {
		size += frameSize(q.waiting[count].commit)
		count++
	}
	batch := slices.Clone(q.waiting[:count])
	q.waiting = slices.Delete(q.waiting, 0, count)
	q.batchesInFlight++
	batch[0].wake <- batch
}
