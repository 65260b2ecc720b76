package journal

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// A record may be overwritten only once its segment is synced. A busy member does
// that itself, when its oldest needed record is about half a lap old, and stays. An
// idle one is asked to leave at three quarters of a lap. No commit ever waits for room.
//
// Every member keeps at least one record in the journal, if only an empty one.
// That is how whoever settles a dead journal learns which logs to look at.

// maxFrameSize is where writing a frame twice starts to cost more than a sync of its own.
const maxFrameSize = 256 << 10

// Member is one log's stay in a journal. Only one goroutine at a time calls its methods.
type Member struct {
	writer *Writer
	stay   Stay
	sealer *sealer
	record []byte // reused between commits

	number  int64  // in the order of joining
	syncAge int64  // of its oldest needed record, at which it should sync its segment
	evict   func() // asks its log to leave

	needsFrom int64 // the position of its oldest needed record; the writer's mutex guards changes
}

// Join makes a log a member, durably. The log's segment must be synced. Another
// member may call evict, which should sync the log and leave, unless the log is in use.
func (w *Writer) Join(ticket Ticket, evict func()) (*Member, error) {
	m := &Member{writer: w, stay: ticket.Stay, sealer: newSealer(ticket.Key), evict: evict}
	if err := w.enrol(m); err != nil {
		return nil, err
	}
	if err := w.commit(m, appendRecordHeader(nil, m.stay, 0, 0), true); err != nil {
		m.Leave()
		return nil, err
	}
	return m, nil
}

func (w *Writer) enrol(m *Member) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.retired {
		return ErrRetired
	}
	w.joins++
	m.number, m.needsFrom = w.joins, w.head.Load()
	// Members that join together sync at different times: the golden ratio spreads them evenly.
	_, spread := math.Modf(float64(m.number) * math.Phi)
	m.syncAge = w.size*7/16 + int64(spread*float64(w.size/4))
	w.members[m] = struct{}{}
	return nil
}

// Fits reports whether the journal takes a frame of this size.
func (w *Writer) Fits(frameSize int) bool {
	const overhead = batchHeaderSize + recordHeaderSize + 16
	return int64(frameSize) <= min(maxFrameSize, w.batchSize-overhead)
}

// ShouldSync reports whether the member should sync its segment before its next commit, to free its space.
func (m *Member) ShouldSync() bool { return m.writer.head.Load()-m.needsFrom > m.syncAge }

// Commit returns when a frame, which is in the member's segment at offset, is durable in the
// journal. If the segment was synced after its last write, the member's earlier records are freed.
func (m *Member) Commit(offset int64, frame []byte, segmentIsSynced bool) error {
	m.record = m.sealer.appendRecord(m.record[:0], m.stay, offset, frame)
	return m.writer.commit(m, m.record, segmentIsSynced)
}

// Leave ends the stay of a member whose segment is synced.
func (m *Member) Leave() { m.writer.remove(m, false) }

// Abandon ends the stay of a member whose segment could not be synced. Its records
// must never be overwritten, so the journal retires, and its file is kept.
func (m *Member) Abandon() { m.writer.remove(m, true) }

func (w *Writer) remove(m *Member, keepRecords bool) {
	w.mu.Lock()
	delete(w.members, m)
	if keepRecords {
		w.retired, w.needed = true, true
	}
	isLast, needed := w.retired && len(w.members) == 0, w.needed
	w.mu.Unlock()
	if isLast {
		w.file.Release(needed)
	}
}

// review finds the oldest record that is needed, and the members that are too long idle.
func (w *Writer) review(head int64) {
	w.oldest, w.nextReview, w.stale = head, head+w.size/32, nil
	for m := range w.members {
		w.oldest = min(w.oldest, m.needsFrom)
		if head-m.needsFrom > w.size*3/4 {
			w.stale = append(w.stale, m)
		}
	}
	slices.SortFunc(w.stale, byJoining)
	w.hasStale.Store(len(w.stale) > 0)
}

func byJoining(a, b *Member) int { return cmp.Compare(a.number, b.number) }

// EvictOne asks one idle member to leave, if its space will soon be needed.
// Each append calls it, so that no single append pays for many syncs.
func (w *Writer) EvictOne() {
	if !w.hasStale.Load() {
		return
	}
	if m := w.nextStale(); m != nil {
		m.evict()
	}
}

func (w *Writer) nextStale() *Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.stale) > 0 {
		m := w.stale[0]
		w.stale = w.stale[1:]
		if _, stays := w.members[m]; stays {
			return m
		}
	}
	w.hasStale.Store(false)
	return nil
}

// EvictAll asks every member to leave.
func (w *Writer) EvictAll() {
	w.mu.Lock()
	members := slices.SortedFunc(maps.Keys(w.members), byJoining)
	w.mu.Unlock()
	for _, m := range members {
		m.evict()
	}
}
