package msp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const defaultListRows, maxListRows = 50, 200

type listParams struct {
	Limit     *int        `json:"limit"`
	Cursor    *string     `json:"cursor"`
	After     *time.Time  `json:"updatedAfter"`
	Workspace *string     `json:"workspaceRoot"`
	Filter    *listFilter `json:"filter"`
}

type listResult struct {
	Sessions []json.RawMessage `json:"sessions"`
	Next     *string           `json:"nextCursor"`
	Filter   *listFilter       `json:"appliedFilter,omitzero"`
}

func (*listParams) target() (host.ID, id, error) { return host.ID{}, id{}, nil }

func (p *listParams) run(ctx context.Context, r *request) (any, error) {
	limit := *cmp.Or(p.Limit, new(defaultListRows))
	if limit < 1 || limit > maxListRows {
		return nil, invalidParams("params.limit must be from 1 to %d", maxListRows)
	}
	if err := p.Filter.normalize(); err != nil {
		return nil, err
	}
	rest, err := r.conn.listAfter(ctx, p.Cursor)
	if err != nil {
		return nil, err
	}
	result := listResult{Sessions: []json.RawMessage{}, Filter: p.Filter}
	var last *host.Listing
	size := len(encode(p.Filter))
	for i := range rest {
		if rest[i].Err != nil || !p.matches(rest[i].Summary) {
			continue
		}
		row := encode(sessionOf(rest[i].Summary))
		if size += len(row) + 1; len(result.Sessions) == limit || size > maxResultBytes && last != nil {
			result.Next = new(listCursor(last))
			return result, nil
		}
		result.Sessions, last = append(result.Sessions, row), &rest[i]
	}
	r.conn.keepListing(nil)
	return result, nil
}

func (p *listParams) matches(s host.Summary) bool {
	return (p.After == nil || s.Updated.Time().After(*p.After)) &&
		(p.Workspace == nil || s.Workspace != "" && filepath.Clean(s.Workspace) == filepath.Clean(*p.Workspace)) &&
		p.Filter.matches(s)
}

// A list cursor is the sort key of a page's last row, so it means the same to any listing.
func listCursor(l *host.Listing) string {
	return fmt.Sprintf("list1:%d:%s", int64(l.Updated), l.Session)
}

// listAfter returns the sessions after a cursor. Later pages come from the
// listing that made the first, so that paging costs one listing and a session
// that changes meanwhile keeps its place.
func (c *conn) listAfter(ctx context.Context, cursor *string) ([]host.Listing, error) {
	if cursor == nil {
		return c.list(ctx)
	}
	key, ours := strings.CutPrefix(*cursor, "list1:")
	stamp, text, _ := strings.Cut(key, ":")
	updated, badTime := strconv.ParseInt(stamp, 10, 64)
	session, badID := event.ParseID(text)
	if !ours || badTime != nil || badID != nil {
		return nil, invalidParams("params.cursor is not the nextCursor of a session/list")
	}
	search := func(listing []host.Listing) (int, bool) {
		return slices.BinarySearchFunc(listing, session, func(l host.Listing, session host.ID) int {
			return cmp.Or(cmp.Compare(event.Time(updated), l.Updated), bytes.Compare(session[:], l.Session[:]))
		})
	}
	c.mu.Lock()
	listing := c.listing
	c.mu.Unlock()
	at, found := search(listing)
	if !found {
		var err error
		if listing, err = c.list(ctx); err != nil {
			return nil, err
		}
		at, found = search(listing)
	}
	if found {
		at++
	}
	return listing[at:], nil
}

func (c *conn) list(ctx context.Context) ([]host.Listing, error) {
	listing, err := c.host.List(ctx)
	for _, l := range listing {
		if l.Err != nil {
			c.opts.Logger.Warn("a session cannot be read and is not listed", "session", l.Session, "error", l.Err)
		}
	}
	c.keepListing(listing)
	return listing, err
}

func (c *conn) keepListing(listing []host.Listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listing = listing
}
