package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

func TestLinksResolveUnderAnyPrefix(t *testing.T) {
	w := newWorld(t, "")
	session, turn := w.chat(north, "hello")
	b := w.as(clerk)
	for _, path := range []string{"", "sessions", at(session, ""), at(session, "/turns/"+turn.String()+"/steps/1"), "no/such/page/"} {
		page, _ := url.Parse("/ops/inspect/" + path)
		if base, _ := page.Parse(b.get(path).all(`<base href="([^"]*)"`)[0]); base.Path != "/ops/inspect/" {
			t.Errorf("the links of %q start from %s", path, base)
		}
	}
	if to := b.send(httptest.NewRequest("GET", "/ops/inspect", nil)).is(303).Header().Get("Location"); to != "./inspect/" {
		t.Errorf("the prefix leads to %q", to)
	}
	b.get("static/inspect.js").is(200, "EventSource")
}

func TestTheInboxHasTheOldestOfEachKind(t *testing.T) {
	w := newWorld(t, "")
	b := w.as(clerk)
	b.get("").is(200, "Nothing needs a person")
	var want []string
	for range 12 {
		w.Advance(time.Second)
		_, turn := w.chat(north, "fail")
		want = append(want, "failed-"+turn.String())
	}
	w.Advance(time.Second)
	_, _, approval := w.park(north, refundA1)

	const needs = `<article class="need \w+" id="([^"]*)"`
	inbox := b.get("").is(200, `Failed <span class="count some">12<`, "the model is retired")
	if got := inbox.all(needs); !slices.Equal(got, append(want[:10:10], "approval-"+approval.String())) {
		t.Errorf("the inbox has %v", got)
	}
	if got := b.get(inbox.link("Failed: see all 12")).all(needs); !slices.Equal(got, want) {
		t.Errorf("the failures are %v", got)
	}
	b.get("?kind=question").is(200, "Nothing of this kind needs a person")
}

func TestFiltersNarrowTheListOrSayWhatIsWrong(t *testing.T) {
	w := newWorld(t, "")
	b := w.as(admin)
	b.get("sessions").is(200, "There are no sessions yet")
	greeted, _ := w.chat(north, "Hello there")
	failed, _ := w.chat(south, "fail")
	for query, want := range map[string][]string{
		"": {failed.String(), greeted.String()}, "status=Failed": {failed.String()}, "label=tenant%3Dnorth&label=": {greeted.String()},
		"q=HELLO": {greeted.String()}, "q=" + failed.String()[28:]: {failed.String()},
		"since=7d&status=idle": {greeted.String()}, "until=1h": nil, "until=2001-01-31+14:00": nil,
	} {
		got := b.get("sessions?" + query).is(200).all(`<li id="session-([^"]*)"`)
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%q lists %v", query, got)
		}
	}
	if to := b.get("sessions?q=+" + strings.ToUpper(failed.String())).is(303).Header().Get("Location"); to != "./"+at(failed, "") {
		t.Errorf("an id leads to %q", to)
	}
	b.get("sessions?q=kept&status=lost&label=tenant&since=yesterday&until=-2h").
		is(400, `value="kept"`, `value="tenant"`, `value="yesterday"`, `id="status-error"`, `id="label-error"`, `id="since-error"`, `id="until-error"`)
	b.get("sessions?since=1h&until=2h").is(400, "later than Since")
	b.get("sessions?q=%ff").is(400, `id="q-error"`)
	b.get("sessions?after=nowhere").is(400, "ask for the first page again")
}

func TestTheListIsPaged(t *testing.T) {
	w := newWorld(t, "")
	for range 60 {
		w.NewSession(north)
	}
	b := w.as(clerk)
	first := b.get("sessions?status=idle")
	second := b.get(first.link("Older →")).lacks("Older →")
	const rows = `<li id="session-([^"]*)"`
	if ids := slices.Compact(slices.Sorted(slices.Values(append(first.all(rows), second.all(rows)...)))); len(ids) != 60 {
		t.Errorf("two pages have %d sessions", len(ids))
	}
}

func TestPagingThroughALongSessionShowsEachMessageOnce(t *testing.T) {
	w := newWorld(t, "")
	var want []string
	for i := range 25 {
		want = append(want, strconv.Itoa(i))
	}
	session, _ := w.chat(north, want...)
	long := w.Prompt(session, refundA1)
	w.Pending(session)
	for i := range 250 { // One turn that fills several pages.
		want = append(want, fmt.Sprintf("%08000d", i))
		w.Do(session, host.Steer{Turn: long, Input: host.Input{Text: want[len(want)-1]}})
	}

	const numbers = `<div class="text">(\d+)</div>`
	b := w.as(clerk)
	var back, forth []string
	pages := 0
	for address := at(session, ""); address != ""; pages++ {
		page := b.get(address).is(200, "needs approval")
		back, address = append(page.all(numbers), back...), page.link("↑ Earlier")
	}
	for address := at(session, "?from=1"); address != ""; {
		page := b.get(address).is(200)
		forth, address = append(forth, page.all(numbers)...), page.link("↓ Later")
	}
	if pages < 4 || !slices.Equal(back, want) || !slices.Equal(forth, want) {
		t.Errorf("%d pages back give %v, and those forward give %v", pages, back, forth)
	}
	b.get(at(session, "?turn="+long.String())).is(200, `id="turn-`+long.String()+`" open`, "Step 1")
	b.get(at(session, "?turn="+host.NewID().String())).is(404)
}

func TestAStepShowsWhatTheModelWasSent(t *testing.T) {
	w := newWorld(t, "")
	session, _ := w.chat(north, "first", "second")
	b := w.as(auditor)
	first := b.get(b.get(at(session, "")).link("Step 1")).is(200, "Obey.", "Refunds an order.", ">first<").lacks(">second<")
	b.get(first.link("All of it as JSON")).is(200, `"text": "first"`)
}

func TestALongResultIsCutAndCanBeFetched(t *testing.T) {
	w := newWorld(t, "")
	session, turn := w.chat(north, "dump {}")
	b := w.as(clerk)
	for _, rest := range []string{"", "/events", "/turns/" + turn.String() + "/steps/2"} {
		if size := b.get(at(session, rest)).is(200, "This is the start of").Body.Len(); size > 64<<10 {
			t.Errorf("the page %q has %d bytes", rest, size)
		}
	}
	whole := b.get(b.get(at(session, "")).link("Get all of it")).is(200)
	if whole.Body.Len() != 10<<20 || !strings.HasPrefix(whole.Header().Get("Content-Disposition"), "attachment") {
		t.Errorf("the file has %d bytes and the headers %v", whole.Body.Len(), whole.Header())
	}
}

func TestMarkdownThatWouldSwellStaysText(t *testing.T) {
	w := newWorld(t, "")
	table := func(columns, rows int) string {
		return strings.Repeat("| a ", columns) + "|\n" + strings.Repeat("| --- ", columns) + "|\n" + strings.Repeat("b\n", rows)
	}
	for _, text := range []string{table(1000, 2000), table(40, 6000), strings.Repeat("- ", 2000) + "a", strings.Repeat(">", 2000) + "a"} {
		session, _ := w.chat(north, text)
		w.as(clerk).get(at(session, "")).is(200, ">Agent<").lacks(`class="markdown"`)
	}
	session, _ := w.chat(north, table(12, 10))
	w.as(clerk).get(at(session, "")).is(200, "<td>b</td>")
}

func TestAnImageIsNeverServedAsAPage(t *testing.T) {
	w := newWorld(t, "")
	session := w.NewSession(north)
	images := []host.Image{{MediaType: "image/png", Data: []byte("png")}, {MediaType: "image/svg+xml", Data: []byte("<svg/>")}}
	w.Result(session, w.Do(session, host.StartTurn{Input: host.Input{Text: "look", Images: images}}).Subject)
	var types []string
	for _, address := range w.as(clerk).get(at(session, "")).all(`<img src="(sessions[^"]*)"`) {
		types = append(types, w.as(clerk).get(address).is(200).Header().Get("Content-Type"))
	}
	if !slices.Equal(types, []string{"image/png", "application/octet-stream"}) {
		t.Errorf("the images are served as %v", types)
	}
}

func TestPrunedAndDeletedSessionsSaySo(t *testing.T) {
	w := newWorld(t, "")
	session, old := w.chat(north, "forgotten")
	w.Result(session, w.Prompt(session, "kept"))
	w.Restart()
	if _, err := w.Prune(t.Context(), session, host.PruneOptions{KeepTurns: 1}); err != nil {
		t.Fatal(err)
	}
	b := w.as(clerk)
	for _, rest := range []string{"", "?from=1", "/events"} {
		b.get(at(session, rest)).is(200, "was pruned", "kept").lacks("forgotten")
	}
	for _, rest := range []string{"?turn=" + old.String(), "/events/1", "/turns/" + old.String() + "/steps/1"} {
		b.get(b.get(at(session, rest)).is(410, "was pruned").link("This session")).is(200, "kept")
	}
	if err := w.Erase(t.Context(), session); err != nil {
		t.Fatal(err)
	}
	b.get(at(session, "")).is(404, "It has been deleted")
}

// lostStore fails every read, as a database does during an outage.
type lostStore struct{ eventlog.Store }

func (lostStore) Read(context.Context, host.ID) (eventlog.Reader, error) {
	return nil, &host.StorageError{Op: "read the log", Err: errors.New("no route to db.internal")}
}

func TestAStoreThatIsOutOfReachSaysSo(t *testing.T) {
	h, err := host.New(host.Config{Store: lostStore{ring.New(1 << 20)}, Pool: host.NoPool})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = h.Close(t.Context()) }()
	browse(t, h, admin).get(at(host.NewID(), "")).is(503, "out of reach").lacks("db.internal")
}
