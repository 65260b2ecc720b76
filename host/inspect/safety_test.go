package inspect_test

import (
	"context"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

var actions = []string{"approve", "reject", "answer", "decline", "resolve", "retry", "cancel", "fork"}

func pathsOf(session, turn host.ID) (paths []string) {
	for _, rest := range []string{
		"", "?turn=" + turn.String(), "/stream", "/export", "/turns/" + turn.String() + "/steps/1",
		"/events", "/events/1", "/events/9/text", "/events/9/images/0",
	} {
		paths = append(paths, at(session, rest))
	}
	return paths
}

// damage spoils the middle of a session's log, and takes its caches away.
func (w *world) damage(session host.ID) {
	w.Restart()
	spoilt := false
	err := filepath.WalkDir(w.view(session).Location, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil || !strings.Contains(string(data), "secret") {
			return err
		}
		spoilt = true
		return os.WriteFile(path, []byte(strings.Replace(string(data), "secret", "secreT", 1)), 0o600)
	})
	if err != nil || !spoilt {
		w.t.Fatalf("nothing was damaged: %v", err)
	}
}

func TestAViewerReachesNothingOutsideTheirLabels(t *testing.T) {
	w := newWorld(t, "")
	damaged, damagedTurn := w.chat(south, "a secret", "more")
	w.damage(damaged)
	w.loseRefund(south)
	w.chat(south, "a secret", "fail")
	w.chat(nil, "a secret with no tenant")
	theirs, turn, approval := w.park(south, `refund {"order":"secret","cents":1}`)
	w.chat(north, "our own")

	b := w.as(clerk)
	for _, path := range []string{"", "?kind=approval", "?kind=failed", "?kind=unknown", "sessions", "sessions?status=waiting", "sessions?label=tenant%3Dsouth"} {
		b.get(path).is(200).lacks("secret", "count some", damaged.String(), theirs.String())
	}
	for _, text := range []string{"secret", theirs.String(), theirs.String()[28:]} {
		b.get("sessions?q="+text).is(200, "No session matches").lacks("cannot be read")
	}
	b.get("activity").is(200, "<span>Turns</span> <strong>1</strong>", "0 failed")
	w.as(admin).get("activity").is(200, "1 failed")

	missing := b.get(at(host.NewID(), "")).is(404).all(`(?s)<main *>(.*)</main>`)[0]
	for _, path := range append(pathsOf(theirs, turn), pathsOf(damaged, damagedTurn)...) {
		b.get(path).is(404, "This session is not here").lacks("secret", "damaged")
	}
	if got := b.get(at(theirs, "")).all(`(?s)<main *>(.*)</main>`)[0]; got != missing {
		t.Errorf("another tenant's session is not as one that does not exist:\n%s", got)
	}
	before := w.view(theirs).Seq
	for _, action := range actions {
		b.post(theirs, action, approval).is(404)
		b.post(theirs, action, turn).is(404)
	}
	if w.view(theirs).Seq != before {
		t.Error("a refused action was stored")
	}
	w.as(inspect.Viewer{Name: "southerner", Labels: south}).get(at(damaged, "")).is(500, "log is damaged", "refold repair "+damaged.String()).lacks(w.Dir())
	w.as(inspect.Viewer{Name: "nobody", Labels: host.Labels{"team": ""}}).get(at(theirs, "")).is(404)
}

func TestAnExportHoldsNoChildOutsideTheLabels(t *testing.T) {
	w := newWorld(t, "")
	parent, _ := w.chat(nil, `delegate {"prompt":"hello"}`)
	w.as(admin).get(at(parent, "/export")).is(200, `"session.created"`)
	w.Do(parent, host.SetFactsIfUnset{Plugins: north.Options()})
	w.as(clerk).get(at(parent, "/export")).is(403, "a child outside your labels")
}

func TestAViewerWhoMayNotActSeesNoButtonsAndIsRefused(t *testing.T) {
	w := newWorld(t, "")
	unknown, _ := w.loseRefund(north)
	failed, _ := w.chat(north, "fail")
	asked, _, _ := w.park(north, `ask_user {"question":"Which one?","options":["Blue"]}`)
	parked, _, approval := w.park(north, refundA1)
	w.Prompt(parked, "queued")

	b := w.as(auditor)
	for _, path := range []string{"", at(unknown, ""), at(failed, ""), at(asked, ""), at(parked, "")} {
		b.get(path).is(200, "read only", `class="need `).lacks("<button", `method="post"`, "/export")
		w.as(clerk).get(path).is(200, "<button")
	}
	for _, action := range actions {
		b.post(parked, action, approval).is(403, "You may only look")
	}
	b.get(at(parked, "/export")).is(403)
	w.as(inspect.Viewer{}).get("").is(401, "Sign in first.").lacks("refund")
	if _, err := inspect.New(w.Host.Host, inspect.Config{}); err == nil {
		t.Error("an inspector was built with no Viewer")
	}
}

func TestAnotherSiteCannotAct(t *testing.T) {
	w := newWorld(t, "")
	session, _, approval := w.park(north, refundA1)
	for _, header := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://other.example"}, {"Origin", "null"}} {
		r := form(session, "approve", approval)
		r.Header.Set(header[0], header[1])
		w.as(clerk).send(r).is(403, "Another site")
	}
	w.as(clerk).get(at(session, "/approve?subject="+approval.String())).is(404)
	if w.view(session).Pending() == nil {
		t.Error("the call was approved")
	}
}

func TestTextStaysText(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>"'</textarea>`
	const quoted = `<img src=x onerror=alert(1)>\"'</textarea>`
	w := newWorld(t, "")
	labels := host.Labels{markup[:8]: markup}
	said, turn := w.chat(labels, markup+"\n\n**bold** ![pixel](http://elsewhere.example/p.png) [your bank](javascript:alert(1))\n\n<script>\nalert(1)\n</script>")
	w.Do(said, host.Rename{Name: markup})
	parked, _, _ := w.park(labels, `refund {"order":"`+quoted+"\u202e1A"+`","cents":1}`)
	asked, _, _ := w.park(labels, `ask_user {"question":"`+quoted+`","options":["`+quoted+`"]}`)

	b := w.as(inspect.Viewer{Name: markup, MayAct: true})
	for _, path := range []string{
		"", "sessions", "sessions?q=%3Cimg+src%3Dx&since=%22%3E%3Cimg+src%3Dx", at(said, ""), at(parked, ""), at(asked, ""),
		at(said, "/events"), at(said, "/turns/"+turn.String()+"/steps/1"),
	} {
		page := b.get(path).lacks("<img src=x", "<script>", `"'<`, `href="javascript`, `src="http`)
		page.is(page.Code, "&lt;img src=x")
		if policy := page.Header().Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("the policy is %q", policy)
		}
	}
	b.get(at(said, "")).is(200, "<strong>bold</strong>", "<p>&lt;script&gt;\nalert(1)", "(http://elsewhere.example/p.png)")
	if shown := b.get("").all(`<dd class="string">([^<]*)`)[0]; !strings.HasSuffix(shown, `\u202e1A`) {
		t.Errorf("the approver reads %q", shown)
	}
}

func TestLookingWritesNothingAndLoadsNoSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, host.NoPool) // A subscriber would have this host carry the turn on.
		session := w.NewSession(north)
		w.Result(session, w.Prompt(session, "hello"))
		w.CrashAt(agenttest.BeforeModel())
		turn := w.Prompt(session, "again")
		w.AwaitCrash()
		w.Restart()
		files := func() map[string]string {
			contents := map[string]string{}
			_ = filepath.WalkDir(w.Dir(), func(path string, _ fs.DirEntry, _ error) error {
				data, _ := os.ReadFile(path)
				contents[path] = string(data)
				return nil
			})
			return contents
		}
		before := files()
		b := w.as(admin)
		for _, path := range append(pathsOf(session, turn), "", "activity", "sessions", "sessions?q=hello") {
			b.get(path)
		}
		b.get(at(session, "/stream")).is(200, "event: changed") // With the one before, this takes a minute.
		b.get(at(session, "/stream"))
		b.get("").is(200, "stranded", "It is in no pool")
		b.get(at(session, "")).is(200, "No host")
		if !maps.Equal(before, files()) {
			t.Error("the data directory has changed")
		}
	})
}

func TestOnlyTheHolderOfTheLinkGetsIn(t *testing.T) {
	inside := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	guarded, link := inspect.BehindLink(inside, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8770}, "/ops/", "box")
	get := func(address string, cookies ...*http.Cookie) response {
		r := httptest.NewRequestWithContext(context.Background(), "GET", address, nil)
		for _, cookie := range cookies {
			r.AddCookie(cookie)
		}
		return browser{t, guarded}.send(r)
	}
	opened := get(link).is(303)
	cookie := opened.Result().Cookies()[0]
	if opened.Header().Get("Location") != "/ops/" || !cookie.HttpOnly || cookie.Path != "/ops/" {
		t.Errorf("the link gives %v", opened.Header())
	}
	for _, name := range []string{"127.0.0.1:8770", "LocalHost:9000", "[::1]:8770", "box"} {
		get("http://"+name+"/ops/sessions", cookie).is(http.StatusTeapot)
	}
	get("http://other.example:8770/ops/", cookie).is(403)
	get(strings.Replace(link, "127.0.0.1", "other.example", 1)).is(403)
	get("http://127.0.0.1:8770/ops/").is(401, "Open the link")
	get("http://127.0.0.1:8770/ops/?token=", &http.Cookie{Name: cookie.Name}).is(401)
	get(link + "X").is(401)
}
