// Package archive moves a session in and out of JSON Lines, losing nothing: its
// events, cursors, pins and ledger are the same after a round trip.
// docs/format.md describes the file.
package archive

import (
	"context"
	"encoding/json"
	"io"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const formatVersion = 1

// line is any line of a file: the header, an event, or the trailer.
type line[E any] struct {
	Export  int               `json:"refoldExport,omitzero"`
	Session event.ID          `json:"sessionId,omitzero"`
	Base    *event.Checkpoint `json:"base,omitzero"`

	Seq    event.Seq `json:"seq,omitzero"`
	Commit event.Seq `json:"commit,omitzero"`
	Time   string    `json:"time,omitzero"`
	Kind   string    `json:"kind,omitzero"`
	Event  E         `json:"event,omitzero"`

	End event.Seq `json:"end,omitzero"`
}

// Encoder writes lines of an export.
type Encoder struct{ json *json.Encoder }

// NewEncoder returns an encoder that writes to w.
func NewEncoder(w io.Writer) Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return Encoder{encoder}
}

// Record writes one event.
func (e Encoder) Record(r eventlog.Record) error {
	return e.json.Encode(line[event.Event]{Seq: r.Seq, Commit: r.Commit, Time: r.Time.String(), Kind: r.Event.Kind().String(), Event: r.Event})
}

// Export writes all that is kept of a session, a line at each Write. Unless it succeeds, what it wrote cannot be imported.
func Export(ctx context.Context, w io.Writer, view *host.View) error {
	base, err := view.Base(ctx)
	if err != nil {
		return err
	}
	e := NewEncoder(w)
	if err := e.json.Encode(line[event.Event]{Export: formatVersion, Session: view.Session, Base: base}); err != nil {
		return err
	}
	for record, err := range view.Records(ctx, view.Floor()) {
		if err == nil {
			record.Commit = max(record.Commit, view.Floor()) // A prune can split a commit.
			err = e.Record(record)
		}
		if err != nil {
			return err
		}
	}
	return e.json.Encode(line[event.Event]{End: view.Seq})
}
