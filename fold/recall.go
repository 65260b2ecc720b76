package fold

import (
	"bytes"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Recall returns what [Decide] answers to a command whose id the session has
// seen. For a new id it returns the zero Ack. It never changes s.
func Recall(s *State, in Intake) (Ack, error) {
	if !s.Ledger.Commands().Has(in.id) {
		return Ack{}, nil
	}
	ack, _, err := Decide(s, in, Env{})
	return ack, err
}

// Commands is the set of commands that a session had admitted at one moment.
// It is safe to use while the session goes on.
type Commands struct{ sorted, recent []byte }

// Commands returns the ledger's commands, without copying them.
func (l *Ledger) Commands() Commands { return Commands{l.sorted, l.recent} }

// Has reports whether the command was admitted.
func (c Commands) Has(command event.ID) bool {
	for row := range slices.Chunk(c.recent, rowSize) {
		if event.ID(row) == command {
			return true
		}
	}
	return bytes.HasPrefix(c.sorted[searchRows(c.sorted, command[:]):], command[:])
}
