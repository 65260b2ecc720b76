package sim

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// medium is a model of the disk under a real directory tree. The real tree stands for
// the page cache, and the model knows which parts of it would survive a power cut.
type medium struct {
	path string

	mu      sync.Mutex
	rng     *rand.Rand
	root    *node
	moves   []move // not yet synced, oldest first
	serial  int
	written map[string][][]byte // every version of each cache file
	stats   Stats
}

// node is a file or a directory.
type node struct {
	content
	entries map[string]*node // nil for a file
	stored  map[string]*node // the entries on the medium

	failedSyncs int // ever; Linux reports each to every descriptor that was open at the time

	storedAt entry // where the medium has this node
	storedBy int   // the serial of the move that put it there
}

// entry is a name in a directory. The zero value is nowhere.
type entry struct {
	dir  *node
	name string
}

// move is a creation, a rename or a removal. It is atomic, and durable once
// either of its directories is synced. Until then it is independent of every other.
type move struct {
	node     *node
	from, to entry
	serial   int
}

func newDir() *node { return &node{entries: map[string]*node{}, stored: map[string]*node{}} }

func newMedium(path string, rng *rand.Rand) *medium {
	return &medium{path: path, rng: rng, root: newDir(), written: map[string][][]byte{}}
}

// resolve returns the ordinary name of a path that the store reaches through a lease's descriptor.
func resolve(path string) string {
	const descriptors = "/proc/self/fd/"
	rest, byDescriptor := strings.CutPrefix(path, descriptors)
	if !byDescriptor {
		return path
	}
	number, rest, _ := strings.Cut(rest, "/")
	folder, _ := os.Readlink(descriptors + number)
	return filepath.Join(folder, rest)
}

// find returns the node at path, or nil.
func (m *medium) find(path string) *node {
	n := m.root
	for name := range strings.SplitSeq(strings.TrimPrefix(resolve(path), m.path), string(filepath.Separator)) {
		if n != nil && name != "" {
			n = n.entries[name]
		}
	}
	return n
}

func (m *medium) entry(path string) entry {
	return entry{m.find(filepath.Dir(path)), filepath.Base(path)}
}

func (m *medium) move(n *node, from, to entry) {
	if from.dir != nil {
		delete(from.dir.entries, from.name)
	}
	if to.dir != nil {
		to.dir.entries[to.name] = n
	}
	m.serial++
	m.moves = append(m.moves, move{n, from, to, m.serial})
}

// file returns the file at path, creating it if need be.
func (m *medium) file(path string) *node {
	n := m.find(path)
	if n == nil {
		n = &node{}
		m.move(n, entry{}, m.entry(path))
	}
	return n
}

func (mv move) store() {
	n := mv.node
	if mv.serial < n.storedBy {
		return
	}
	if at := n.storedAt; at.dir != nil && at.dir.stored[at.name] == n {
		delete(at.dir.stored, at.name)
	}
	n.storedAt = mv.to
	n.storedBy = mv.serial
	if mv.to.dir != nil {
		mv.to.dir.stored[mv.to.name] = n
	}
}

func (m *medium) syncDir(dir *node) {
	m.moves = slices.DeleteFunc(m.moves, func(mv move) bool {
		covered := mv.from.dir == dir || mv.to.dir == dir
		if covered {
			mv.store()
		}
		return covered
	})
}

// syncAll stores all that is waiting, as the kernel does in time.
func (m *medium) syncAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.syncTree(m.root)
}

func (m *medium) syncTree(n *node) {
	n.sync()
	if n.entries != nil {
		m.syncDir(n)
	}
	for _, child := range n.entries {
		m.syncTree(child)
	}
}

// hasLostBytes reports whether a failed fsync has left a file in dir that reads as more than is stored.
func (m *medium) hasLostBytes(dir string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.find(dir)
	return n != nil && slices.ContainsFunc(slices.Collect(maps.Values(n.entries)), (*node).hasLostBytes)
}

// powerCut keeps a random part of what is not synced, and makes the real tree match.
func (m *medium) powerCut() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mv := range m.moves {
		if m.rng.IntN(2) == 0 {
			mv.store()
		} else {
			m.stats[DroppedEntries]++
		}
	}
	m.moves = nil
	return m.restore(m.path, m.root)
}

// restore makes a real directory match what is stored of it. It rewrites only what differs, which keeps a power cut cheap.
func (m *medium) restore(path string, dir *node) (err error) {
	for name, n := range dir.entries {
		if dir.stored[name] != n {
			err = errors.Join(err, os.RemoveAll(filepath.Join(path, name)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dir.stored)) {
		n, path := dir.stored[name], filepath.Join(path, name)
		missing := dir.entries[name] != n
		switch {
		case n.entries != nil && missing:
			clear(n.entries)
			err = errors.Join(err, os.Mkdir(path, 0o700), m.restore(path, n))
		case n.entries != nil:
			err = errors.Join(err, m.restore(path, n))
		default:
			changed := n.applyPowerCut(m.rng)
			if changed || missing {
				err = errors.Join(err, os.WriteFile(path, n.cached, 0o600))
			}
		}
	}
	dir.entries = maps.Clone(dir.stored)
	return err
}
