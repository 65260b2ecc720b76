//go:build unix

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

func TestTheInspectorShowsTheDemoToItsLinkAndToStaffOfItsTenant(t *testing.T) {
	h := agenttest.NewHost(t, host.Config{
		NewRunner: supportAgent(agenttest.Model(offlineModel), logPayment).New, Approval: host.Policy{Allow: []string{"lookup_order", "read_policy"}},
	})
	service := must(routes(h.Host))
	var printed strings.Builder
	withDemo := must(startDemo(t.Context(), h.Host, service, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080}, &printed))
	h.Pending(host.SessionFor(host.CommandID("demo", "Please refund B1, since the toaster smokes.")))

	get := func(handler http.Handler, address string, header http.Header) *httptest.ResponseRecorder {
		request, response := httptest.NewRequest(http.MethodGet, address, nil), httptest.NewRecorder()
		request.Header = header
		handler.ServeHTTP(response, request)
		return response
	}
	const inbox = "http://127.0.0.1:8080/inspect/"
	cookie, _, _ := strings.Cut(get(withDemo, strings.TrimSpace(printed.String()), nil).Header().Get("Set-Cookie"), ";")
	contains(t, get(withDemo, inbox, http.Header{"Cookie": {cookie}}).Body.String(), "the toaster smokes")
	equal(t, get(withDemo, inbox, nil).Code, http.StatusUnauthorized)

	contains(t, get(service, inbox, http.Header{"X-Tenant": {"north"}, "X-Staff": {"clerk"}}).Body.String(), "the toaster smokes")
	contains(t, get(service, inbox, http.Header{"X-Tenant": {"south"}, "X-Staff": {"clerk"}}).Body.String(), "Nothing needs a person")
	equal(t, get(service, inbox, http.Header{"X-Tenant": {"north"}, "X-Customer": {"c-1042"}}).Code, http.StatusUnauthorized)
}
