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

// formatVersion is what Export writes. Import reads every version up to it.
const formatVersion = 2

// line is any line of a file: the header, an event, or the trailer.
type line[E any] struct {
	Export  int               `json:"refoldExport,omitzero"`
	Session event.ID          `json:"sessionId,omitzero"`
	Restart bool              `json:"restart,omitzero"` // the lines before this header do not count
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
//
// If a prune frees events that are yet to be written, the export starts again
// from the pruned session, under a second header.
func Export(ctx context.Context, w io.Writer, view *host.View) error {
	file := exportFile{Encoder: NewEncoder(w)}
	for {
		err := file.write(ctx, view)
		if err == nil {
			return nil
		}
		view, err = view.AfterPrune(ctx, err)
		if err != nil {
			return err
		}
	}
}

// exportFile is an export that is being written.
type exportFile struct {
	Encoder
	hasHeader bool
}

func (f *exportFile) write(ctx context.Context, view *host.View) error {
	base, err := view.Base(ctx)
	if err != nil {
		return err
	}
	if err := f.json.Encode(line[event.Event]{Export: formatVersion, Session: view.Session, Restart: f.hasHeader, Base: base}); err != nil {
		return err
	}
	f.hasHeader = true
	for record, err := range view.History(ctx) {
		if err == nil {
			err = f.Record(record)
		}
		if err != nil {
			return err
		}
	}
	return f.json.Encode(line[event.Event]{End: view.Seq})
}
