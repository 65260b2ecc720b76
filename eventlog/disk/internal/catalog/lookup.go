package catalog

import (
	"encoding/binary"
	"iter"
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Two things keep a query from looking at every key. Each block of slots has the union of
// its keys, which rules out most blocks. A name or a short id, which no union would, is looked up.

const blockSize = 128

// block sums up the keys of blockSize neighbouring slots.
type block struct {
	union   key
	isExact bool // no key has changed since the union was made
}

// slotsAdmittedBy yields the slots whose keys pass a test, the last first.
// The test must pass the union of any keys of which it passes one.
func (x *index) slotsAdmittedBy(admits func(*key) bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := len(x.blocks) - 1; n >= 0; n-- {
			first := n * blockSize
			keys := x.keys[first:min(first+blockSize, len(x.keys))]
			if !admits(x.blocks[n].unionOf(keys)) {
				continue
			}
			for i := len(keys) - 1; i >= 0; i-- {
				if admits(&keys[i]) && !yield(first+i) {
					return
				}
			}
		}
	}
}

func (b *block) unionOf(keys []key) *key {
	if !b.isExact {
		b.union, b.isExact = noKey, true
		for i := range keys {
			b.union.add(&keys[i])
		}
	}
	return &b.union
}

// term is a few bytes of what a session is looked up by, and in its top byte which thing that is.
type term uint32

const (
	nameTerm term = iota << 24
	idStartTerm
	idEndTerm

	// idTermDigits is how many hexadecimal digits of an id make a term.
	idTermDigits = 4
)

func termOfName(name eventlog.Digest) term {
	return nameTerm | term(binary.BigEndian.Uint32(name[:])>>8)
}

// postings has, for each term, the slots that have ever had it.
type postings map[term][]int

func (p postings) addID(slot int, id event.ID) {
	for _, t := range [...]term{idStartTerm | term(binary.BigEndian.Uint16(id[:])), idEndTerm | term(binary.BigEndian.Uint16(id[14:]))} {
		p[t] = append(p[t], slot)
	}
}

func (p postings) addName(slot int, name eventlog.Digest) {
	if name != (eventlog.Digest{}) {
		p[termOfName(name)] = append(p[termOfName(name)], slot)
	}
}

// slotsWith returns the slots that may have a term. The postings are made at the first call, since most processes make none.
func (x *index) slotsWith(t term) []int {
	if x.postings == nil {
		x.postings = postings{}
		for slot := range x.entries {
			x.postings.addID(slot, x.entries[slot].Session)
			x.postings.addName(slot, x.entries[slot].Name)
		}
	}
	return x.postings[t]
}

func (x *index) slotsWithDigits(which term, digits string) []int {
	value, err := strconv.ParseUint(digits, 16, 16)
	if err != nil {
		return nil
	}
	return x.slotsWith(which | term(value))
}

// slotsFor is slotsAdmittedBy for a query. It may leave out the slots that lack the query's name or short id.
func (x *index) slotsFor(query *eventlog.Query, admits func(*key) bool) iter.Seq[int] {
	var slots []int
	switch short := query.ShortID; {
	case len(short) >= idTermDigits:
		slots = slices.Concat(x.slotsWithDigits(idStartTerm, short[:idTermDigits]), x.slotsWithDigits(idEndTerm, short[len(short)-idTermDigits:]))
	case query.Name != (eventlog.Digest{}):
		slots = slices.Collect(x.slotsAdmittedBy(func(k *key) bool { return k.bits&anyNameBit != 0 }))
		slots = append(slots, x.slotsWith(termOfName(query.Name))...)
	default:
		return x.slotsAdmittedBy(admits)
	}
	slices.Sort(slots)
	return func(yield func(int) bool) {
		for _, slot := range slices.Backward(slices.Compact(slots)) {
			if admits(&x.keys[slot]) && !yield(slot) {
				return
			}
		}
	}
}
