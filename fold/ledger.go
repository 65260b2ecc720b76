package fold

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/refold/refold/eventlog/event"
)

// A row of the ledger holds one command and its answer. An outcome of 0 means that the answer is in largeAnswers.
//
//	0         16          32        48
//	| command | signature | subject | outcome |
const rowSize = 49

// outcomes gives each outcome its byte in a row. Append only.
var outcomes = [...]event.Outcome{
	"", event.Accepted, event.Noop, event.Started, event.Queued, event.Steered,
	event.MissingRun, event.InvalidTarget, event.RunActive, event.AlreadyTerminal,
}

// Ledger remembers every command's first answer and every request's
// resolution. It never forgets, so it is kept compact: most of it is one sorted
// array, which is loaded from a cache without being parsed.
type Ledger struct {
	sorted []byte   // rows by command; never changed in place
	recent []byte   // rows in order of arrival; only appended to
	index  rowIndex // of recent

	largeAnswers indexedList[event.CommandSettled] // answers that do not fit a row
	resolutions  indexedList[Resolution]
	largeBytes   int // an estimate of the memory that largeAnswers holds
}

// Resolution is how an approval (Decision) or a prompt (Outcome) was settled. With neither, a command gave a call its result.
type Resolution struct {
	Request  event.ID            `json:"request"`
	Seq      event.Seq           `json:"seq"`
	Decision event.Decision      `json:"decision"`
	ByUser   bool                `json:"byUser"`
	Outcome  event.PromptOutcome `json:"outcome"`
	Expired  bool                `json:"expired"`
}

// detail says why an answer to the request is refused.
func (r Resolution) detail() string {
	switch {
	case r.Expired:
		return "it has expired"
	case r.Decision != "":
		return "it is already resolved"
	}
	return "it is already settled"
}

// indexedList is an append-only list that can be searched by id.
type indexedList[T any] struct {
	list  []T
	index map[event.ID]int
}

func (l *indexedList[T]) find(id event.ID) (entry T, ok bool) {
	i, ok := l.index[id]
	if ok {
		entry = l.list[i]
	}
	return entry, ok
}

func (l *indexedList[T]) add(id event.ID, entry T) {
	if l.index == nil {
		l.index = map[event.ID]int{}
	}
	l.index[id] = len(l.list)
	l.list = append(l.list, entry)
}

type rowIndex = map[event.ID]int32

func (l *Ledger) row(command event.ID) []byte {
	if i, ok := l.index[command]; ok {
		return l.recent[int(i)*rowSize:][:rowSize]
	}
	if at := searchRows(l.sorted, command[:]); bytes.HasPrefix(l.sorted[at:], command[:]) {
		return l.sorted[at:][:rowSize]
	}
	return nil
}

// searchRows returns the offset at which command is, or belongs.
func searchRows(rows, command []byte) int {
	return rowSize * sort.Search(len(rows)/rowSize, func(i int) bool {
		return bytes.Compare(rows[i*rowSize:][:len(command)], command) >= 0
	})
}

func (l *Ledger) find(command event.ID) (event.Signature, event.CommandSettled, bool) {
	row := l.row(command)
	if row == nil {
		return event.Signature{}, event.CommandSettled{}, false
	}
	answer, isLarge := l.largeAnswers.find(command)
	if !isLarge && int(row[48]) < len(outcomes) {
		answer = event.CommandSettled{Command: command, Subject: event.ID(row[32:48]), Outcome: outcomes[row[48]]}
	}
	return event.Signature(row[16:32]), answer, true
}

// add records the answer of a command that has none.
func (l *Ledger) add(signature event.Signature, answer *event.CommandSettled) {
	code := slices.Index(outcomes[:], answer.Outcome)
	if code <= 0 || answer.Detail != nil {
		code = 0
		l.addLarge(*answer)
	}
	var row [rowSize]byte
	copy(row[0:], answer.Command[:])
	copy(row[16:], signature[:])
	copy(row[32:], answer.Subject[:])
	row[48] = byte(code)
	l.addRows(row[:])
}

func (l *Ledger) addRows(rows []byte) {
	if l.index == nil {
		l.index = make(rowIndex, len(rows)/rowSize)
	}
	for row := range slices.Chunk(rows, rowSize) {
		l.index[event.ID(row[:16])] = int32(len(l.recent) / rowSize)
		l.recent = append(l.recent, row...)
	}
}

func (l *Ledger) addLarge(answer event.CommandSettled) {
	l.largeAnswers.add(answer.Command, answer)
	const perAnswer = 384
	l.largeBytes += perAnswer
	if d := answer.Detail; d != nil {
		l.largeBytes += len(d.Name) + len(d.Requested)
	}
}

func (l *Ledger) isResolved(request event.ID) bool {
	_, found := l.resolutions.find(request)
	return found
}

func (l *Ledger) resolve(r Resolution) { l.resolutions.add(r.Request, r) }

// size estimates the bytes that the ledger holds. It counts the sorted rows twice,
// since a merge builds the new array while the old one is still in use.
func (l *Ledger) size() int {
	const perIndexEntry, perResolution = 32, 128
	return 2*len(l.sorted) + cap(l.recent) + len(l.index)*perIndexEntry + l.largeBytes + len(l.resolutions.list)*perResolution
}

// Rebase replaces the sorted rows with the base of a snapshot after its [Snapshot.Merge], and drops the
// recent rows that it includes. The snapshot must be of this ledger, and taken since the last Rebase.
func (l *Ledger) Rebase(merged []byte) {
	later := l.recent[len(merged)-len(l.sorted):]
	l.sorted, l.recent, l.index = merged, nil, nil
	l.addRows(later)
}

// mergeRows returns sorted with the rows of recent put in their places.
func mergeRows(sorted, recent []byte) []byte {
	type key struct {
		prefix uint64
		at     int
	}
	keys := make([]key, 0, len(recent)/rowSize)
	for at := 0; at < len(recent); at += rowSize {
		keys = append(keys, key{binary.BigEndian.Uint64(recent[at:]), at})
	}
	slices.SortFunc(keys, func(a, b key) int {
		switch {
		case a.prefix < b.prefix:
			return -1
		case a.prefix > b.prefix:
			return 1
		}
		return bytes.Compare(recent[a.at:][:16], recent[b.at:][:16])
	})
	merged := make([]byte, 0, len(sorted)+len(recent))
	for _, k := range keys {
		row := recent[k.at:][:rowSize]
		n := searchRows(sorted, row[:16])
		merged, sorted = append(append(merged, sorted[:n]...), row...), sorted[n:]
	}
	return append(merged, sorted...)
}
