package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("no %q in %q", part, text)
	}
}

// chat is the offline platform, with a chat that a test can read.
type chat struct {
	offlinePlatform
	posts chan string
}

func (c chat) post(_ context.Context, _ host.ID, _, text string) error {
	c.posts <- text
	return nil
}

// incident is one that has been opened on a host in this process.
type incident struct {
	*agenttest.Host
	session host.ID
	posts   chan string
}

func newHost(t *testing.T, model agenttest.Model) incident {
	p := chat{posts: make(chan string, 16)}
	return incident{Host: agenttest.NewHost(t, hostConfig(model, p)), posts: p.posts}
}

func (i incident) open(t *testing.T, tenant, name string, in environment) incident {
	equal(t, takeAlert(t.Context(), i.Host.Host, alert{Tenant: tenant, Incident: name, ID: "1", target: target{"checkout", in}}), nil)
	i.session = host.SessionFor(host.CommandID("incident", tenant, name))
	return i
}

func (i incident) passCI() { i.Complete(i.session, i.Waiting(i.session).ID, "passed") }

func TestStagingIsRolledBackUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newHost(t, offlineModel).open(t, "north", "a", "staging")
		i.passCI()
		contains(t, <-i.posts, "The latest release of checkout was bad. Mitigated: true.")
	})
}

func TestAnApprovalThatNobodyDecidesExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newHost(t, offlineModel).open(t, "north", "a", "production")
		i.passCI()
		contains(t, <-i.posts, "May I roll_back")
		asked := time.Now()
		contains(t, <-i.posts, "The runbook stopped at roll_back. Mitigated: false.")
		equal(t, time.Since(asked).Round(time.Minute), 30*time.Minute)
	})
}

func TestTheTeamIsToldOfARollbackThatCannotBeFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newHost(t, offlineModel).open(t, "north", "a", "staging")
		i.Waiting(i.session)
		i.CrashAt(agenttest.AfterTool("roll_back"))
		i.passCI()
		i.AwaitCrash()
		i.Restart()
		contains(t, <-i.posts, "I cannot tell whether roll_back")
	})
}

func TestATenantThatHasSpentItsTokensWaitsForTheNextHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, func(agenttest.Conversation) agenttest.Reply {
			reply := agenttest.Call("finish", `{"value":{"cause":"Noise.","mitigated":true}}`)
			reply.Usage = &host.Usage{Input: tokensPerHour}
			return reply
		})
		began := time.Now()
		for _, c := range []struct {
			tenant, incident string
			ends             time.Duration
		}{{"north", "a", 0}, {"south", "a", 0}, {"north", "b", time.Hour}} {
			contains(t, <-h.open(t, c.tenant, c.incident, "staging").posts, "Noise.")
			equal(t, time.Since(began).Round(time.Minute), c.ends)
		}
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	handler := routes(newHost(t, offlineModel).Host.Host, "right")
	status := func(token, path, body string) int {
		request, response := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(response, request)
		return response.Code
	}
	unknownJob := `{"session":"` + host.NewID().String() + `","key":"` + host.NewID().String() + `"}`
	equal(t, status("wrong", "/jobs", unknownJob), http.StatusUnauthorized)
	equal(t, status("right", "/jobs", unknownJob), http.StatusNotFound)
	equal(t, status("right", "/alerts", `{"tenant":"north"}`), http.StatusBadRequest)
	equal(t, status("right", "/decisions", `{"session":"nonsense"}`), http.StatusBadRequest)
}
