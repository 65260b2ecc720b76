package agui_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

func withContent(content string) string {
	return `{"threadId":"t","runId":"r","messages":[{"role":"user","content":` + content + `}]}`
}

func withMember(member string) string {
	return strings.TrimSuffix(withContent(`"x"`), "}") + "," + member + "}"
}

// badRuns maps a body to a word of the error that it gets.
var badRuns = map[string]string{
	``:                           "not valid JSON",
	`{"threadId":`:               "not valid JSON",
	`[]`:                         "an object",
	prompt("r", "x") + `{}`:      "not valid JSON",
	`{"runId":"r"}`:              "threadId",
	`{"threadId":"t"}`:           "runId",
	`{"threadId":7,"runId":"r"}`: "threadId",
	`{"threadId":"t","runId":"r","messages":{}}`:    "messages",
	`{"threadId":"t","runId":"r","resume":[{},{}]}`: "one interrupt",
	withContent(`""`):       "some text",
	withContent(`null`):     "some text",
	withContent(`7`):        "content",
	withContent("\"\xff\""): "UTF-8",
	withMember(`"forwardedProps":{"toolChoice":{"type":"function"}}`):                "toolChoice",
	withMember(`"tools":[{"name":"no spaces"}]`):                                     "needs a name",
	withMember(`"tools":[{"name":"x","parameters":[]}]`):                             "JSON object",
	withMember(`"tools":[` + strings.Repeat(`{"name":"x"},`, 64) + `{"name":"x"}]`):  "at most 64 tools",
	withMember(`"context":"x"`):                                                      "context",
	withMember(`"a" 1`):                                                              "colon",
	withMember(`"a":1 "b":2`):                                                        "comma",
	withMember(`"a":`):                                                               "value is missing",
	withMember(`a:1`):                                                                "quotes",
	`{"threadId":"t","runId":"r","messages":[7]}`:                                    "each of messages",
	`{"threadId":"t","runId":"r","messages":[{"id":7,"role":"user","content":"x"}]}`: "id must be",
	withContent(strings.Repeat("[", 200) + strings.Repeat("]", 200)):                 "deeper than 128",
}

func TestBadInputGetsItsCauseAndMakesNoSession(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	for body, says := range badRuns {
		r.refused(r.post(body), http.StatusBadRequest, says)
	}
	r.refused(r.post(prompt("r", "x"), "Last-Event-ID", "7"), http.StatusBadRequest, "Last-Event-ID")
	r.refused(r.post(resume("r", interruptBody{ID: host.NewID().String()}, `{"approved":true}`)), http.StatusNotFound, "no such thread")
	r.refused(r.post(prompt("r", "x"), "X-User", strings.Repeat("a", 300)), http.StatusBadRequest, "label")
	equal(t, r.request(http.MethodPut, "/agui", "").status, http.StatusMethodNotAllowed)
	equal(t, len(r.sessions()), 0)
}

func TestANewMessagePastTheLimitIsRefused(t *testing.T) {
	handler := must(agui.New(newHost(t, inMemory(), newShop()), agui.Config{Labels: byUserHeader}))
	body := prompt("r", strings.Repeat("a", 10<<20))
	for _, reader := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} { // with a length, and without
		request, recorder := httptest.NewRequest(http.MethodPost, "/agui", reader), httptest.NewRecorder()
		request.Header.Set("X-User", "user-1")
		handler.ServeHTTP(recorder, request)
		equal(t, recorder.Code, http.StatusRequestEntityTooLarge)
		contains(t, recorder.Body.String(), "10 MiB")
	}
}

func TestABodyIsReadTheSameInAnyPiecesAndLayout(t *testing.T) {
	const text = "a\\\\\"}],{\\ é\\"
	var indented bytes.Buffer
	body := `{"messages":[{"content":[{"a":[null,{"b":"]\\"}]}],"role":"tool"},{"content":` + asJSON(text) + `,"n":-1.5e3,"role":"user","id":"\u006d"}],"runId":"r","threadId":"t"}`
	equal(t, json.Indent(&indented, []byte(body), "\r", "\t"), nil)
	for _, spelled := range []string{body, "\uFEFF" + indented.String() + "\r\n"} {
		for _, reader := range []io.Reader{strings.NewReader(spelled), iotest.OneByteReader(strings.NewReader(spelled)), iotest.DataErrReader(strings.NewReader(spelled))} {
			handler := must(agui.New(newHost(t, inMemory(), newShop()), agui.Config{Labels: byUserHeader}))
			request, recorder := httptest.NewRequest(http.MethodPost, "/agui", reader), httptest.NewRecorder()
			request.Header.Set("X-User", "user-1")
			handler.ServeHTTP(recorder, request)
			events := response{body: io.NopCloser(recorder.Body)}.through("RUN_FINISHED")
			equal(t, events.text(), "1 messages, 0 images: "+text)
			equal(t, events[len(events)-5].Messages[0].ID, "m")
		}
	}
}

func TestAPagePastItsLimitsIsRefused(t *testing.T) {
	r, large := serve(t, inMemory(), newShop()), asJSON(strings.Repeat("a", 256<<10))
	for _, member := range []string{`"state":` + large, `"context":[{"value":` + large + `}]`, `"tools":[{"name":"x","description":` + large + `}]`} {
		r.refused(r.post(withMember(member)), http.StatusRequestEntityTooLarge, "256 KiB")
	}
	equal(t, len(r.sessions()), 0)
}

func TestACallerReachesOnlyItsOwnThreads(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	events := r.run(prompt("r1", "refund it"))
	session := r.sessions()[0].Session.String()
	for _, route := range [][]string{
		{http.MethodGet, "/agui/t", ""}, {http.MethodGet, "/agui/" + session, ""}, {http.MethodDelete, "/agui/t", ""},
		{http.MethodPost, "/agui/t/cancel", ""}, {http.MethodPost, "/agui", resume("r2", events.interrupt(), `{"approved":true}`)},
	} {
		r.refused(r.request(route[0], route[1], route[2], "X-User", "user-2"), http.StatusNotFound, "no such thread")
		r.refused(r.request(route[0], route[1], route[2], "X-User", ""), http.StatusUnauthorized, "sign in first")
	}
	r.refused(r.post(prompt("r1", "refund it"), "X-User", "user-2", "Last-Event-ID", events[1].SSEID), http.StatusBadRequest, "Last-Event-ID")
	equal(t, r.run(prompt("r1", "mine"), "X-User", "user-2").text(), "1 messages, 0 images: mine")
	equal(t, r.thread().Interrupts, events.last().Outcome.Interrupts)
}

func TestACallerListsOnlyItsOwnThreads(t *testing.T) {
	r := serve(t, onDisk(t), newShop())
	for _, id := range []string{"a", "b", "c"} {
		r.run(strings.Replace(prompt("r", "about "+id), `"t"`, asJSON(id), 1))
	}
	r.run(prompt("r", "user-2's"), "X-User", "user-2")
	must(r.host.Create(t.Context(), host.StartOptions{Labels: host.Labels{"user": "user-1"}}))
	must(r.host.Fork(t.Context(), r.sessions()[2].Session, host.ForkOptions{}))

	var titles []string
	for path := "/agui?limit=2"; path != ""; {
		var list struct {
			Threads []struct{ ThreadID, Title string }
			Next    string
		}
		equal(t, json.Unmarshal([]byte(r.request(http.MethodGet, path, "").text()), &list), nil)
		for _, thread := range list.Threads {
			titles = append(titles, thread.ThreadID+": "+thread.Title)
		}
		if path = ""; list.Next != "" {
			path = "/agui?limit=2&after=" + url.QueryEscape(list.Next)
		}
	}
	slices.Sort(titles)
	equal(t, titles, []string{"a: about a", "b: about b", "c: about c"})
	r.refused(r.request(http.MethodGet, "/agui?limit=0", ""), http.StatusBadRequest, "limit")
	r.refused(r.request(http.MethodGet, "/agui?after=x", ""), http.StatusBadRequest, "first page")
	r.refused(r.request(http.MethodGet, "/agui", "", "X-User", ""), http.StatusUnauthorized, "sign in")
}

func TestAnyThreadIDWorks(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	for _, id := range []string{"a/../b", "ü ?#%", "t/cancel", strings.Repeat("x", 5000)} {
		r.run(strings.Replace(prompt("r", "hello"), `"t"`, asJSON(id), 1))
		contains(t, r.request(http.MethodGet, "/agui/"+url.PathEscape(id), "").text(), asJSON(id), "1 messages")
	}
}

func TestOrigins(t *testing.T) {
	r := serveWith(t, newHost(t, inMemory(), newShop()), agui.Config{AllowedOrigins: []string{"https://App.example.com:443/"}})
	for _, origin := range []string{"https://other.invalid", "null", "", "http://app.example.com", "https://app.example.com.other.invalid", r.url} {
		for _, method := range []string{http.MethodPost, http.MethodOptions} {
			answer := r.request(method, "/agui", prompt("r", "hello"), "Origin", origin)
			equal(t, answer.header.Get("Access-Control-Allow-Origin"), "")
			r.refused(answer, http.StatusForbidden, "origin")
		}
	}
	equal(t, len(r.sessions()), 0)

	const page = "https://app.example.com"
	preflight := r.request(http.MethodOptions, "/agui", "", "Origin", page, "X-User", "", "Access-Control-Request-Headers", "authorization,last-event-id")
	equal(t, preflight.status, http.StatusNoContent)
	equal(t, preflight.header.Get("Access-Control-Allow-Headers"), "authorization,last-event-id")
	for user, status := range map[string]int{"": http.StatusUnauthorized, "user-1": http.StatusOK} {
		answer := r.post(prompt("r", "hello"), "Origin", page, "X-User", user)
		equal(t, answer.status, status)
		equal(t, answer.header.Get("Access-Control-Allow-Origin"), page)
	}
}

func TestNewRefusesAnUnsafeConfig(t *testing.T) {
	h := newHost(t, inMemory(), newShop())
	configs := []agui.Config{{}}
	for _, origin := range []string{"*", "https://*.example.com", "null", "example.com", "https://example.com/app", "https://me@example.com"} {
		configs = append(configs, agui.Config{Labels: byUserHeader, AllowedOrigins: []string{origin}})
	}
	for _, cfg := range configs {
		if _, err := agui.New(h, cfg); err == nil {
			t.Errorf("the origins %q were accepted", cfg.AllowedOrigins)
		}
	}
}

func TestBearerToken(t *testing.T) {
	accepts := func(token, header string) bool {
		_, err := agui.BearerToken(token)(&http.Request{Header: http.Header{"Authorization": {header}}})
		return err == nil
	}
	for header, want := range map[string]bool{"Bearer abc": true, "bearer  abc": true, "Bearer ab": false, "Bearer abcd": false, "Basic abc": false, "abc": false, "": false} {
		if accepts("abc", header) != want {
			t.Errorf("%q: accepted is %v", header, !want)
		}
	}
	equal(t, accepts("", "Bearer "), false)
}

func TestAFaultOfTheHostIsLoggedAndNotShown(t *testing.T) {
	var logged bytes.Buffer
	broken := func(context.Context, host.Binding) (host.Runner, error) {
		return nil, errors.New("/srv/private is missing")
	}
	h := must(host.New(host.Config{Store: inMemory(), NewRunner: broken}))
	r := serveWith(t, h, agui.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	answer := r.post(prompt("r", "hello"))
	equal(t, answer.status, http.StatusInternalServerError)
	equal(t, strings.Contains(answer.text(), "/srv"), false)
	contains(t, logged.String(), "/srv/private")
}

// FuzzHandler sends one request to a thread that has an open interrupt. INTERRUPT in
// the body stands for its id, and SESSION in the Last-Event-ID for the session's.
func FuzzHandler(f *testing.F) {
	for body := range badRuns {
		f.Add(body, "")
	}
	open := interruptBody{ID: "INTERRUPT"}
	for _, body := range []string{prompt("first", "refund it"), resume("r", open, `{"approved":true,"editedArgs":{}}`), resume("r", open, ""), `{"threadId":"new","runId":"r","messages":[{"role":"user","content":"ask"}]}`} {
		f.Add(body, "")
		f.Add(body, "v1:SESSION:000000000000000a.00000001-00000003-00000001/1")
	}
	f.Fuzz(func(t *testing.T, body, lastEventID string) {
		s := newShop()
		close(s.release)
		h := newHost(t, inMemory(), s)
		handler := must(agui.New(h, agui.Config{Labels: byUserHeader}))
		post := func(body, lastEventID string) response {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			request, recorder := httptest.NewRequestWithContext(ctx, http.MethodPost, "/agui", strings.NewReader(body)), httptest.NewRecorder()
			request.Header = http.Header{"X-User": {"user-1"}, "Last-Event-Id": {lastEventID}}
			handler.ServeHTTP(recorder, request)
			if ctx.Err() != nil {
				t.Fatal("the response did not end")
			}
			return response{status: recorder.Code, body: io.NopCloser(recorder.Body)}
		}
		interrupt := post(prompt("first", "refund it"), "").through("RUN_FINISHED").interrupt()
		answer := post(strings.ReplaceAll(body, "INTERRUPT", interrupt.ID), strings.ReplaceAll(lastEventID, "SESSION", h.Loaded()[0].Session.String()))

		if answer.status == http.StatusOK {
			events := stream(slices.Collect(answer.events()))
			if len(events) == 0 && lastEventID == "" || len(events) > 0 && events.last().Type != "RUN_FINISHED" && events.last().Code != "authRequired" {
				t.Fatalf("the stream did not end with its run: %+v", events)
			}
			return
		}
		var refusal struct{ Error string }
		err := json.Unmarshal([]byte(answer.text()), &refusal)
		_, effects := s.counts()
		if err != nil || answer.status/100 != 4 || refusal.Error == "" || len(effects) > 0 || len(h.Loaded()) > 1 {
			t.Fatalf("a refusal was %d %q, with the effects %q and %d sessions", answer.status, refusal.Error, effects, len(h.Loaded()))
		}
	})
}
