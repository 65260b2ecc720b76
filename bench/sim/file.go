package sim

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
)

// content is one file's bytes, in the page cache and on the medium.
type content struct {
	cached      []byte
	stable      []byte
	dirty       []span // written since the last fsync
	truncatedTo *int   // the least size since the last good fsync, if it was truncated
}

// span is the bytes from its first offset up to its second.
type span struct{ from, to int }

func resize(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

func (c *content) write(offset int, data []byte) {
	end := offset + len(data)
	c.cached = resize(c.cached, max(len(c.cached), end))
	copy(c.cached[offset:], data)
	c.dirty = append(c.dirty, span{offset, end})
}

func (c *content) truncate(size int) {
	c.cached = resize(c.cached, size)
	if c.truncatedTo == nil || size < *c.truncatedTo {
		c.truncatedTo = &size
	}
}

// flush stores the dirty bytes below the offset limit, and marks all dirty bytes clean.
// A limit inside them models a failed fsync on Linux: the rest stays readable,
// and no later fsync stores it unless it is written again.
func (c *content) flush(limit int) {
	if c.truncatedTo != nil {
		c.stable = c.stable[:min(*c.truncatedTo, len(c.stable))]
	}
	c.stable = resize(c.stable, len(c.cached))
	for _, s := range c.dirty {
		if to := min(s.to, len(c.cached), limit); s.from < to {
			copy(c.stable[s.from:to], c.cached[s.from:])
		}
	}
	c.dirty, c.truncatedTo = nil, nil
}

func (c *content) sync() { c.flush(math.MaxInt) }

// hasLostBytes reports whether a failed fsync has left bytes that are readable, clean and not stored.
func (c *content) hasLostBytes() bool {
	return len(c.dirty) == 0 && c.truncatedTo == nil && !bytes.Equal(c.cached, c.stable)
}

// applyPowerCut leaves the file as a power cut might, and reports whether that differs from what could be read before.
func (c *content) applyPowerCut(rng *rand.Rand) (changed bool) {
	if bytes.Equal(c.cached, c.stable) {
		c.dirty, c.truncatedTo = nil, nil
		return false
	}
	if c.truncatedTo != nil && rng.IntN(2) == 0 {
		c.stable = c.stable[:min(*c.truncatedTo, len(c.stable))]
	}
	if rng.IntN(3) == 0 {
		c.keepSomePages(choose(rng, 512, 4096), rng)
	} else {
		for _, s := range c.dirty {
			s.to = min(s.to, len(c.cached))
			if s.from < s.to {
				c.tear(s, rng)
			}
		}
	}
	changed = !bytes.Equal(c.cached, c.stable)
	*c = content{cached: slices.Clone(c.stable), stable: c.stable}
	return changed
}

// keepSomePages stores any subset of the dirty pages, whichever writes made them so, and a size that need not match them.
func (c *content) keepSomePages(pageSize int, rng *rand.Rand) {
	if grown := len(c.cached) - len(c.stable); grown > 0 {
		c.stable = resize(c.stable, len(c.stable)+choose(rng, 0, rng.IntN(grown), grown, grown))
	}
	kept := map[int]bool{}
	for _, s := range c.dirty {
		for at, end := s.from, min(s.to, len(c.cached), len(c.stable)); at < end; {
			page := at / pageSize
			if _, decided := kept[page]; !decided {
				kept[page] = rng.IntN(2) == 0
			}
			next := min(end, (page+1)*pageSize)
			if kept[page] {
				copy(c.stable[at:next], c.cached[at:])
			}
			at = next
		}
	}
}

// tear stores all, none or some of an unsynced write.
func (c *content) tear(s span, rng *rand.Rand) {
	from := s.from + rng.IntN(s.to-s.from)
	damaged := span{from, from + 1 + rng.IntN(s.to-from)}
	fill := func() byte { return 0 }
	switch rng.IntN(6) {
	case 0: // dropped
		return
	case 1: // whole
		damaged = span{}
	case 2: // cut short
		s.to, damaged = from, span{}
	case 3: // the size was stored and the data was not
		damaged = s
	case 4: // garbled in part
		fill = func() byte { return byte(rng.Uint32()) }
	default: // zero-filled in part
	}
	old := len(c.stable)
	c.stable = resize(c.stable, max(old, s.to))
	for i := s.from; i < s.to; i++ {
		// Writing a stored byte again with the same value cannot harm it.
		if same := i < old && c.stable[i] == c.cached[i]; !same && i >= damaged.from && i < damaged.to {
			c.stable[i] = fill()
		} else {
			c.stable[i] = c.cached[i]
		}
	}
}
