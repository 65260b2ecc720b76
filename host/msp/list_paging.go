package msp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// pagedList is a list that a client is part of the way through.
type pagedList struct {
	next string // the cursor that the client was last given

	// In a list by update, a session that is updated between two pages moves
	// to the front. These two fields let a later page include it all the same.
	newest event.Time       // when the first session of the first page was updated
	sent   map[host.ID]bool // on the pages so far

	// The catalog cannot sort by creation, so such a list is read once and its rest is kept here.
	remaining []host.Summary
}

func (p *pagedList) advance(page host.Page) {
	p.next = page.Next
	for _, summary := range page.Sessions {
		p.sent[summary.Session] = true
	}
}

// findPage returns a page of a list. After earlier pages, it begins with the sessions that have moved past those.
func findPage(ctx context.Context, h *host.Host, query host.Query, earlier *pagedList) (host.Page, error) {
	if earlier == nil {
		return h.Find(ctx, query)
	}
	matches := query.Match
	isDue := func(s host.Summary) bool {
		return !earlier.sent[s.Session] && s.Created <= earlier.newest && matches(s)
	}
	updatedSince := query
	updatedSince.After = ""
	updatedSince.UpdatedAfter = earlier.newest.Time()
	updatedSince.Match = isDue
	moved, err := h.Find(ctx, updatedSince)
	if err != nil || len(moved.Sessions) == query.Limit {
		return host.Page{Sessions: moved.Sessions, Next: query.After}, err
	}
	query.Limit -= len(moved.Sessions)
	query.Match = isDue
	page, err := h.Find(ctx, query)
	page.Sessions = slices.Concat(moved.Sessions, page.Sessions)
	return page, err
}

// takePaging returns the list that a cursor continues, or nil if this connection did not last give that cursor.
func (c *conn) takePaging(cursor string) *pagedList {
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.paging
	if earlier == nil || earlier.next != cursor {
		return nil
	}
	c.paging = nil
	return earlier
}

func (c *conn) keepPaging(list *pagedList) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paging = list
}

// listByCreation answers a list that is sorted by the time of creation.
func (p *listParams) listByCreation(ctx context.Context, c *conn, query host.Query, earlier *pagedList) (any, error) {
	limit, cursor := query.Limit, query.After
	if cursor != "" && !creationCursorShape.MatchString(cursor) {
		return nil, errListCursor()
	}
	if earlier == nil {
		query.Limit = 0
		query.After = ""
		all, err := c.host.Find(ctx, query)
		if err != nil {
			return nil, err
		}
		c.warnOfUnreadable(all)
		wasSent := func(s host.Summary) bool { return cursor != "" && creationCursor(s) >= cursor }
		earlier = &pagedList{remaining: slices.DeleteFunc(all.Sessions, wasSent)}
		slices.SortFunc(earlier.remaining, func(a, b host.Summary) int {
			return cmp.Or(cmp.Compare(b.Created, a.Created), bytes.Compare(b.Session[:], a.Session[:]))
		})
	}
	sessions := earlier.remaining
	result := listResult{Sessions: p.rowsThatFit(sessions[:min(limit, len(sessions))]), Filter: p.Filter, Sort: p.Sort}
	if sent := len(result.Sessions); sent < len(sessions) {
		result.Next = new(creationCursor(sessions[sent-1]))
		c.keepPaging(&pagedList{next: *result.Next, remaining: sessions[sent:]})
	}
	return result, nil
}

var creationCursorShape = regexp.MustCompile(`^created1:[0-9]{19}:[-0-9a-f]{36}$`)

// creationCursor names a session's place among all others. The text of an older session's sorts first.
func creationCursor(s host.Summary) string {
	return fmt.Sprintf("created1:%019d:%s", max(0, int64(s.Created)), s.Session)
}
