package projections

import (
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// addNote has the model told something at its next call. A note waits apart from the messages, since a reply's results may still be coming in.
func (c *Context) addNote(text string) {
	if text != "" {
		c.notes = append(c.notes, event.Message{Role: event.Engine, Text: text})
	}
}

// readNotes moves the waiting notes into the messages.
func (c *Context) readNotes() {
	for _, note := range c.notes {
		c.add(note)
	}
	c.notes = nil
}

func resolutionNote(e *event.CallResolved) string {
	note := fmt.Sprintf("The outcome of the earlier call %s %s is now known: ", e.Call.Tool, e.Call.Args)
	if e.Call.Standing == event.NotHappened {
		return note + "it did not happen, so it can be made again if it is still wanted."
	}
	note += "it did happen, so do not repeat it."
	if e.Overrides {
		note += " It was said before not to have happened. If it has been made again since, tell the user that it happened twice."
	}
	if e.Result != "" {
		note += " Its result was: " + event.Cut(e.Result, fold.MaxNoteBytes)
	}
	return note
}
