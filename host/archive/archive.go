// Package archive moves a session and its children in and out of JSON Lines, losing nothing: its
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
const formatVersion = 3

// line is any line of a file: the header, an event, or the trailer.
type line[E any] struct {
	Export  int               `json:"refoldExport,omitzero"`
	Session event.ID          `json:"sessionId,omitzero"`
	Child   bool              `json:"child,omitzero"`   // the lines up to the next trailer are those of a descendant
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

// Export writes all that is kept of a session and its descendants, a line at each Write. Unless it succeeds, what it wrote cannot be imported.
//
// If a prune frees events that are yet to be written, that session starts again, under a second header.
func Export(ctx context.Context, w io.Writer, view *host.View) error {
	root := &section{Encoder: NewEncoder(w), view: view}
	if err := root.acrossPrunes(ctx, root.writeHeader); err != nil {
		return err
	}
	for descendant, err := range root.view.Descendants(ctx) {
		if err != nil {
			return err
		}
		child := &section{Encoder: root.Encoder, view: descendant, isChild: true}
		if err := child.acrossPrunes(ctx, child.writeAll); err != nil {
			return err
		}
	}
	return root.acrossPrunes(ctx, root.writeAll)
}

// section is the lines of one session.
type section struct {
	Encoder
	view    *host.View
	isChild bool
	headed  *host.View // the view that the last header was written for
}

// acrossPrunes calls write, and again with a later view for as long as prunes overtake it.
func (s *section) acrossPrunes(ctx context.Context, write func(context.Context) error) error {
	for {
		err := write(ctx)
		if err == nil {
			return nil
		}
		if s.view, err = s.view.AfterPrune(ctx, err); err != nil {
			return err
		}
	}
}

// writeHeader does nothing if the view has its header.
func (s *section) writeHeader(ctx context.Context) error {
	if s.headed == s.view {
		return nil
	}
	base, err := s.view.Base(ctx)
	if err != nil {
		return err
	}
	header := line[event.Event]{Export: formatVersion, Session: s.view.Session, Child: s.isChild, Restart: s.headed != nil, Base: base}
	s.headed = s.view
	return s.json.Encode(header)
}

func (s *section) writeAll(ctx context.Context) error {
	if err := s.writeHeader(ctx); err != nil {
		return err
	}
	for record, err := range s.view.History(ctx) {
		if err == nil {
			err = s.Record(record)
		}
		if err != nil {
			return err
		}
	}
	return s.json.Encode(line[event.Event]{End: s.view.Seq})
}
