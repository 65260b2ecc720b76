package acp

import (
	"cmp"
	"context"
	"errors"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/host"
)

const sessionsPerPage = 100

// ListSessions leaves out child sessions, and those without a workspace, which the protocol cannot describe.
func (s *server) ListSessions(ctx context.Context, request sdk.ListSessionsRequest) (sdk.ListSessionsResponse, error) {
	response := sdk.ListSessionsResponse{Sessions: []sdk.SessionInfo{}}
	if !s.host.Durable() {
		return response, protocolError(&host.EphemeralError{Op: "list"})
	}
	query := host.Query{
		Limit: sessionsPerPage,
		Match: func(summary host.Summary) bool { return summary.Parent == host.ID{} && summary.Workspace != "" },
	}
	if request.Cwd != nil {
		query.Workspace = *request.Cwd
	}
	if request.Cursor != nil {
		query.After = *request.Cursor
	}
	page, err := s.host.Find(ctx, query)
	if _, ok := errors.AsType[*host.PageTokenError](err); ok {
		return response, invalidParams("%v", err)
	}
	if err != nil {
		return response, protocolError(err)
	}

	for _, summary := range page.Sessions {
		info := sdk.SessionInfo{SessionId: wireID(summary.Session), Cwd: summary.Workspace, UpdatedAt: new(summary.Updated.String())}
		if title := strings.Join(strings.Fields(cmp.Or(summary.Name, summary.Preview)), " "); title != "" {
			info.Title = &title
		}
		response.Sessions = append(response.Sessions, info)
	}
	if page.Next != "" {
		response.NextCursor = &page.Next
	}
	return response, nil
}
