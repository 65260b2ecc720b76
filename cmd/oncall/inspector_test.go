package main

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestTheDemoLeavesARollbackInTheInspectorsInbox(t *testing.T) {
	h := agenttest.NewHost(t, hostConfig(agenttest.Model(offlineModel), demoPlatform{}))
	equal(t, raiseDemoAlerts(t.Context(), h.Host), nil)
	h.Pending(host.SessionFor(host.CommandID("incident", "north", "demo checkout")))

	var printed strings.Builder
	handler := must(withInspector(h.Host, http.NotFoundHandler(), &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080}, &printed))
	get := func(address, cookie string) *httptest.ResponseRecorder {
		request, response := httptest.NewRequest(http.MethodGet, address, nil), httptest.NewRecorder()
		request.Header.Set("Cookie", cookie)
		handler.ServeHTTP(response, request)
		return response
	}
	const inbox = "http://127.0.0.1:8080/inspect/"
	cookie, _, _ := strings.Cut(get(strings.TrimSpace(printed.String()), "").Header().Get("Set-Cookie"), ";")
	equal(t, strings.Contains(get(inbox, cookie).Body.String(), "Run <code>roll_back</code>?"), true)
	equal(t, get(inbox, "").Code, http.StatusUnauthorized)
}
