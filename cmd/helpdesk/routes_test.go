//go:build unix

package main

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/refold/refold/host"
)

func TestAFaultOfTheStoreIsNotShownToStaff(t *testing.T) {
	denied := &fs.PathError{Op: "open", Path: "/srv/helpdesk-data/sessions", Err: fs.ErrPermission}
	for status, fault := range map[int]error{
		http.StatusInternalServerError: denied,
		http.StatusServiceUnavailable:  &host.StorageError{Op: "list sessions", Err: denied},
	} {
		failing := forStaff(nil, func(staffRequest) (listing, error) { return listing{}, fault })
		request, response := httptest.NewRequest(http.MethodGet, "/inbox", nil), httptest.NewRecorder()
		request.Header.Set("X-Tenant", "north")
		request.Header.Set("X-Staff", "s-7")

		failing(response, request)

		equal(t, response.Code, status)
		equal(t, strings.Contains(response.Body.String(), "helpdesk-data"), false)
	}
}
