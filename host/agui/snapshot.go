package agui

import (
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// maxSnapshotBytes leaves a margin under the 10 MiB that the official client takes in one event.
const maxSnapshotBytes = 9 << 20

// snapshot is a thread's messages, encoded to fit one event. If they take too much room,
// the oldest of the large ones give way to stand-ins, and then the oldest of all are left out.
type snapshot struct {
	entries  []snapshotEntry
	size     int
	standIns int // how many of the first entries are as small as they get
}

type snapshotEntry struct {
	id      string
	role    role
	encoded []byte
	standIn []byte // nil if it would be no smaller
}

// takeSnapshot returns the thread's complete messages up to a position, with the prompts of a turn that starts there.
// If the run's last turn is queued, the prompts that wait come last. Only event.MaxSeq takes in the open messages too.
func takeSnapshot(ctx context.Context, view *host.View, through event.Seq, lastTurn host.ID) (*snapshot, error) {
	isLater := func(e host.ViewEvent) bool {
		switch fact := e.Fact.(type) {
		case *event.ItemEnded:
			return e.Cursor.Seq > through && (fact.Type != event.UserMessage || fact.Steered)
		case *event.ItemStarted, *event.TurnStarted, *event.TurnEnded:
			return e.Cursor.Seq > through
		}
		return false
	}
	s := &snapshot{}
	for m, err := range history(ctx, view, isLater) {
		if err != nil {
			return nil, err
		}
		if !m.isOpen() || through == event.MaxSeq {
			s.add(m)
		}
	}
	queue := view.Queue()
	for _, turn := range queue[:1+slices.IndexFunc(queue, func(turn host.QueuedTurn) bool { return turn.ID == lastTurn })] {
		for _, prompt := range queuedPrompts(turn) {
			s.add(promptMessage(prompt))
		}
	}
	return s, nil
}

func (s *snapshot) add(m message) {
	entry := snapshotEntry{id: m.ID, role: m.Role}
	if m.body.Size() > maxSnapshotBytes {
		m = m.standIn()
	}
	entry.encoded = encodeMessage(m)
	if len(entry.encoded) > 2*standInBytes {
		entry.standIn = encodeMessage(m.standIn())
	}
	s.entries = append(s.entries, entry)
	s.size += entry.size()
	if entry.size() > maxSnapshotBytes {
		s.shrink(&s.entries[len(s.entries)-1])
	}
	for ; s.size > maxSnapshotBytes && s.standIns < len(s.entries); s.standIns++ {
		s.shrink(&s.entries[s.standIns])
	}
	// A result is left out with its call.
	for len(s.entries) > 0 && (s.size > maxSnapshotBytes || s.standIns > 0 && s.entries[0].role == roleTool) {
		s.size -= s.entries[0].size()
		s.entries[0] = snapshotEntry{}
		s.entries = s.entries[1:]
		s.standIns--
	}
}

func (e *snapshotEntry) size() int { return len(e.encoded) + len(",") }

func (s *snapshot) shrink(entry *snapshotEntry) {
	if entry.standIn != nil {
		s.size -= len(entry.encoded) - len(entry.standIn)
		entry.encoded, entry.standIn = entry.standIn, nil
	}
}

func encodeMessage(m message) []byte {
	encoded, _ := json.Marshal(m.forWire()) // It holds nothing that cannot be encoded.
	return encoded
}

// writeTo writes the snapshot as an event.
func (s *snapshot) writeTo(out io.Writer) {
	_, _ = io.WriteString(out, `{"type":"MESSAGES_SNAPSHOT","messages":[`)
	for i, entry := range s.entries {
		if i > 0 {
			_, _ = io.WriteString(out, ",")
		}
		_, _ = out.Write(entry.encoded)
	}
	_, _ = io.WriteString(out, "]}")
}

// clientOrder is the messages that a client has, in its order. A nil one is not known.
type clientOrder struct {
	ids          []string
	hasReasoning bool
}

func orderOf(input *runInput) *clientOrder {
	if input.hasEarlier {
		return nil
	}
	order := &clientOrder{}
	for _, m := range input.messages {
		order.ids = append(order.ids, m.ID())
		order.hasReasoning = order.hasReasoning || m.role == roleReasoning
	}
	return order
}

// clearing returns the snapshot that a client needs before s, or nil if s alone leaves it with exactly the messages of s.
//
// A client replaces the messages that it has where they stand, and appends the others, so it must first
// be emptied if its order differs. But it drops its reasoning only for a snapshot that has some. So such
// a client is left with one reasoning message, under the id of the message that then takes its place.
func (s *snapshot) clearing(client *clientOrder) *snapshot {
	if client != nil && s.keepsOrderOf(client) {
		return nil
	}
	clearing := &snapshot{}
	if len(s.entries) > 0 && (client == nil || client.hasReasoning) {
		clearing.add(message{ID: s.entries[0].id, Role: roleReasoning})
	}
	return clearing
}

func (s *snapshot) keepsOrderOf(client *clientOrder) bool {
	places, hasReasoning := make(map[string]int, len(s.entries)), false
	for i, entry := range s.entries {
		places[entry.id] = i
		hasReasoning = hasReasoning || entry.role == roleReasoning
	}
	kept := 0
	for _, id := range client.ids {
		place, isKept := places[id]
		if isKept && place != kept {
			return false
		}
		if isKept {
			kept++
		}
	}
	return hasReasoning || !client.hasReasoning || len(s.entries) == 0
}
