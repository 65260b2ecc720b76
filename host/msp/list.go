package msp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/refold/refold/host"
)

const (
	defaultListRows = 50
	maxListRows     = 200
)

// listSort is the order of a list. Both have the newest first.
type listSort string

const (
	byUpdate   listSort = "updated"
	byCreation listSort = "created"
)

type listParams struct {
	Limit     *int        `json:"limit"`
	Cursor    *string     `json:"cursor"`
	After     *time.Time  `json:"updatedAfter"`
	Workspace *string     `json:"workspaceRoot"`
	Filter    *listFilter `json:"filter"`
	Sort      *listSort   `json:"sort"`
}

type listResult struct {
	Sessions []json.RawMessage `json:"sessions"`
	Next     *string           `json:"nextCursor"`
	Filter   *listFilter       `json:"appliedFilter,omitzero"`
	Sort     *listSort         `json:"appliedSort,omitzero"`
}

func (*listParams) target() (host.ID, wireID, error) { return host.ID{}, wireID{}, nil }

func (p *listParams) run(ctx context.Context, r *request) (any, error) {
	query, err := p.query()
	if err != nil {
		return nil, err
	}
	if err := r.awaitRoomForLargeAnswer(); err != nil {
		return nil, err
	}
	earlier := r.conn.takePaging(query.After)
	if p.Sort != nil && *p.Sort == byCreation {
		return p.listByCreation(ctx, r.conn, query, earlier)
	}
	return p.listByUpdate(ctx, r.conn, query, earlier)
}

// listByUpdate answers a list that is sorted by the time of the last update.
func (p *listParams) listByUpdate(ctx context.Context, c *conn, query host.Query, earlier *pagedList) (any, error) {
	cursorIsOfOtherSort := earlier != nil && earlier.sent == nil
	if cursorIsOfOtherSort {
		return nil, errListCursor()
	}
	for {
		page, err := findPage(ctx, c.host, query, earlier)
		if _, badCursor := errors.AsType[*host.PageTokenError](err); badCursor {
			return nil, errListCursor()
		}
		if err != nil {
			return nil, err
		}
		result := listResult{Sessions: p.rowsThatFit(page.Sessions), Next: orNull(page.Next), Filter: p.Filter, Sort: p.Sort}
		if len(result.Sessions) < len(page.Sessions) {
			// The page is too large for a frame. A shorter one is asked for, so that its cursor is right.
			query.Limit = len(result.Sessions)
			continue
		}
		c.warnOfUnreadable(page)
		if query.After == "" && page.Next != "" {
			earlier = &pagedList{newest: page.Sessions[0].Updated, sent: map[host.ID]bool{}}
		}
		if earlier != nil && page.Next != "" {
			earlier.advance(page)
			c.keepPaging(earlier)
		}
		return result, nil
	}
}

func (c *conn) warnOfUnreadable(page host.Page) {
	for _, unreadable := range page.Unreadable {
		c.opts.Logger.Warn("a session cannot be read and is not listed", "session", unreadable.Session, "error", unreadable.Err)
	}
}

func errListCursor() error {
	return invalidParams("params.cursor is not the nextCursor of a session/list with this sort")
}

func (p *listParams) query() (host.Query, error) {
	query := host.Query{Stored: true, Limit: valueOr(p.Limit, defaultListRows)}
	if query.Limit < 1 || query.Limit > maxListRows {
		return query, invalidParams("params.limit must be from 1 to %d", maxListRows)
	}
	if p.Sort != nil && *p.Sort != byUpdate && *p.Sort != byCreation {
		return query, invalidParams("params.sort must be updated or created")
	}
	if p.Cursor != nil && *p.Cursor == "" {
		return query, errListCursor()
	}
	query.After = valueOr(p.Cursor, "")
	query.UpdatedAfter = valueOr(p.After, time.Time{})
	query.Match = p.Filter.matches
	if p.Workspace != nil {
		query.Workspace = cmp.Or(*p.Workspace, ".") // An empty root is still a filter.
	}
	return query, p.Filter.normalize()
}

// rowsThatFit encodes as many of the sessions as one result can hold, and at least one.
func (p *listParams) rowsThatFit(sessions []host.Summary) []json.RawMessage {
	rows, size := []json.RawMessage{}, len(encode(p.Filter))
	for _, summary := range sessions {
		row := encode(sessionOf(summary))
		size += len(row) + 1
		if size > maxResultBytes && len(rows) > 0 {
			break
		}
		rows = append(rows, row)
	}
	return rows
}
