package msp

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/refold/refold/host"
)

const (
	maxPageEvents = 1000
	// maxResultBytes leaves a frame room for the id and the members around a result's content.
	maxResultBytes = maxFrameBytes - 8<<10
)

type pageParams struct {
	queryTarget
	Limit     int     `json:"limit"`
	MaxBytes  int     `json:"maxBytes"`
	Cursor    *string `json:"cursor"`
	Anchor    *string `json:"anchor"`
	Direction *string `json:"direction"`
}

type pageResult struct {
	EventsPlace [0]struct{} `json:"events"` // the empty array that frame fills
	Next        *string     `json:"nextCursor"`
	Anchor      *wireAnchor `json:"resolvedAnchor,omitzero"`

	events [][]byte // each one encoded
}

// frame returns the answer to r. It copies the encoded events into the frame itself,
// because encoding/json would parse them all again, which takes longer than encoding them did.
func (p *pageResult) frame(r *request) encodedFrame {
	// No string can hold this text, since its quotation marks would be escaped there.
	opening := []byte(`"events":[`)
	before, after, _ := bytes.Cut(r.frame(p), opening)
	return slices.Concat(before, opening, bytes.Join(p.events, []byte(",")), after)
}

func (p *pageParams) run(ctx context.Context, r *request) (any, error) {
	direction := valueOr(p.Direction, "forward")
	switch {
	case p.Limit < 1 || p.Limit > maxPageEvents:
		return nil, invalidParams("params.limit must be from 1 to %d", maxPageEvents)
	case direction != "forward" && direction != "backward":
		return nil, invalidParams("params.direction must be forward or backward")
	case p.Anchor != nil && (*p.Anchor != "latestCompaction" || p.Cursor != nil):
		return nil, invalidParams("params.anchor must be latestCompaction, and comes without a cursor")
	}
	view, err := r.view(ctx)
	if err != nil {
		return nil, err
	}
	from, err := p.start(ctx, view)
	if err != nil {
		return nil, err
	}
	result := new(pageResult)
	if p.Anchor != nil {
		result.Anchor = &wireAnchor{Boundary: from.String()}
	}
	if err := r.awaitRoomForLargeAnswer(); err != nil {
		return nil, err
	}
	if direction == "forward" {
		err = result.fill(view.After(ctx, *from), p.Limit, p.MaxBytes)
	} else {
		err = result.fill(view.Before(ctx, *from), p.Limit, p.MaxBytes)
		slices.Reverse(result.events)
	}
	if err != nil {
		return nil, err
	}
	return result.frame(r), nil
}

// start returns the cursor that the page starts beside.
func (p *pageParams) start(ctx context.Context, view *host.View) (*host.Cursor, error) {
	switch {
	case p.Anchor != nil:
		return latestBoundary(ctx, view)
	case p.Cursor != nil:
		return parseCursor(p.Cursor)
	}
	return &host.Cursor{}, nil
}

func latestBoundary(ctx context.Context, view *host.View) (*host.Cursor, error) {
	boundary := host.Cursor{Session: view.Session, Seq: view.LastCompaction().Ended}
	data := errorData{Session: view.Session, Anchor: "latestCompaction", LatestBoundary: json.RawMessage("null")}
	earliest, err := view.Earliest(ctx)
	switch {
	case err != nil:
		return nil, err
	case boundary.Seq == 0:
		return nil, newError(kindNoBoundary, "this session has not been compacted: page from a cursor").with(data)
	case boundary.Seq <= earliest.Seq:
		data.EarliestCursor = earliest.String()
		return nil, newError(kindBoundaryPruned, "the latest compaction is no longer kept: page from the earliest cursor").with(data)
	}
	return &boundary, nil
}

// fill takes events until the page has limit of them, or has one and would pass maxBytes, if that is
// positive. What cannot be read ends a page that has something, and is the answer to the next one.
func (p *pageResult) fill(events iter.Seq2[host.ViewEvent, error], limit, maxBytes int) error {
	var last host.Cursor
	endPage := func(cause error) error {
		if len(p.events) == 0 {
			return cause
		}
		p.Next = new(last.String())
		return nil
	}
	size := 0
	for e, err := range events {
		if err != nil {
			return endPage(err)
		}
		n := notificationOf(e)
		if n.Method == "" {
			continue
		}
		if len(p.events) == limit {
			return endPage(nil)
		}
		encoded := encode(n)
		size += len(encoded) + len(",")
		if size > maxResultBytes {
			return endPage(newError(kindPageEventTooLarge, "an event does not fit in a frame: page on from its cursor").
				with(errorData{Cursor: e.Cursor.String(), LimitBytes: maxFrameBytes}))
		}
		if maxBytes > 0 && size > maxBytes && len(p.events) > 0 {
			return endPage(nil)
		}
		p.events = append(p.events, encoded)
		last = e.Cursor
	}
	return nil
}
