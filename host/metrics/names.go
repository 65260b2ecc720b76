package metrics

import "sync"

const (
	// maxNames bounds the values of one label.
	maxNames = 100
	// otherName stands for every name that a label may not hold.
	otherName = "other"
)

// names holds the values that a label may have. The zero value is ready to use.
type names struct {
	mu    sync.Mutex
	known map[string]bool
}

// label returns name if that is known, and otherwise otherName. A name that is the service's own becomes known, while there is room.
func (n *names) label(name string, isOwn bool) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if isOwn && name != "" && !n.known[name] && len(n.known) < maxNames {
		if n.known == nil {
			n.known = map[string]bool{}
		}
		n.known[name] = true
	}
	if n.known[name] {
		return name
	}
	return otherName
}
