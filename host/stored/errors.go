package stored

import (
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// TruncatedError reports a read of events that were evicted or pruned.
// Reading forward from Earliest gives all that is kept.
type TruncatedError struct{ Earliest projections.Cursor }

func (e *TruncatedError) Error() string {
	return fmt.Sprintf("the start of this session is no longer kept: read forward from cursor %s", e.Earliest)
}

// TurnNotFoundError reports a turn that has not ended in the part of the session that is kept.
type TurnNotFoundError struct{ Session, Turn event.ID }

func (e *TurnNotFoundError) Error() string {
	return fmt.Sprintf("session %s has no finished turn %s: name one from its transcript", e.Session, e.Turn)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
