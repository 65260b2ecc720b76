//go:build unix

package main

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAFaultOfTheStoreIsNotShownToStaff(t *testing.T) {
	failing := forStaff(nil, func(staffRequest) (listing, error) {
		return listing{}, &fs.PathError{Op: "open", Path: "/srv/helpdesk-data/sessions", Err: fs.ErrPermission}
	})
	request, response := httptest.NewRequest(http.MethodGet, "/inbox", nil), httptest.NewRecorder()
	request.Header.Set("X-Tenant", "north")
	request.Header.Set("X-Staff", "grace")

	failing(response, request)

	equal(t, response.Code, http.StatusInternalServerError)
	equal(t, strings.Contains(response.Body.String(), "helpdesk-data"), false)
}
