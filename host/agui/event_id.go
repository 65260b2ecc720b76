package agui

import (
	"strconv"
	"strings"

	"github.com/refold/refold/host"
)

// eventID is the SSE id of one of a run's events. It is a place in the log, so it means the same on every replica.
type eventID struct {
	// cursor is that of the view event that it was made from. For RUN_STARTED, which has none, Seq is 0.
	cursor host.Cursor
	// number counts the events that were made from that view event, from 1.
	number int
}

// noID is the id of an event that a client cannot go on from.
var noID eventID

// endNumber is the number of a run's last event. No view event has as many.
const endNumber = 9

func (id eventID) String() string { return string(id.append(nil)) }

func (id eventID) append(text []byte) []byte {
	return strconv.AppendInt(append(id.cursor.Append(text), '/'), int64(id.number), 10)
}

func (id eventID) isRunStart() bool { return id.cursor.Seq == 0 }

// parseEventID reads a Last-Event-ID of a session. It returns nil for an empty one.
func parseEventID(text string, session host.ID) (*eventID, error) {
	if text == "" {
		return nil, nil
	}
	cursorText, numberText, _ := strings.Cut(text, "/")
	cursor, cursorErr := host.ParseCursor(cursorText)
	number, numberErr := strconv.Atoi(numberText)
	if cursorErr != nil || numberErr != nil || number < 1 || cursor.Session != session {
		return nil, unknownEventError(text)
	}
	return &eventID{cursor: cursor, number: number}, nil
}

func unknownEventError(text string) error {
	return badRequest("the Last-Event-ID %.120q is not that of an event of this run: send the request without it", text)
}
