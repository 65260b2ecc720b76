package host_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// startLabelled starts a session a second after the last, so that the order of sessions is known.
func (w *world) startLabelled(labels host.Labels, parent host.ID) *host.Session {
	w.Helper()
	time.Sleep(time.Second)
	options := host.StartOptions{Parent: parent}
	options.Labels = labels
	s, err := w.Start(w.Context(), options)
	w.ok(err)
	return s
}

func (w *world) find(query host.Query) host.Page {
	w.Helper()
	page, err := w.Find(w.Context(), query)
	w.ok(err)
	return page
}

func (w *world) wantFound(query host.Query, want ...*host.Session) {
	w.Helper()
	page := w.find(query)
	same := slices.EqualFunc(page.Sessions, want, func(got host.Summary, s *host.Session) bool { return got.Session == s.ID() })
	if !same || len(page.Unreadable) > 0 {
		w.Fatalf("%+v found %d sessions and %v, want %d in another order or others", query, len(page.Sessions), page.Unreadable, len(want))
	}
}

func TestFindFiltersAndOrders(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		north, south := host.Labels{"tenant": "north"}, host.Labels{"tenant": "south"}
		asking, working := w.startLabelled(north, host.ID{}), w.startLabelled(south, host.ID{})
		child := w.startLabelled(host.Labels{"plan": "pro"}, asking.ID())
		between := time.Now().Add(time.Second / 2)
		time.Sleep(time.Second)
		w.submit(asking, say("refund me"))
		w.reply("", "refund")
		time.Sleep(time.Second)
		w.submit(working, say("where is it"))

		hosts := []*world{w}
		if w.Durable() {
			hosts = append(hosts, w.beside(), w.killed())
		}
		for _, h := range hosts {
			h.wantFound(host.Query{}, working, asking, child)
			h.wantFound(host.Query{Labels: north}, asking, child)
			h.wantFound(host.Query{Labels: host.Labels{"tenant": "north", "plan": "pro"}}, child)
			h.wantFound(host.Query{Labels: host.Labels{"tenant": "North"}})
			h.wantFound(host.Query{Parent: asking.ID()}, child)
			h.wantFound(host.Query{Waiting: true}, asking)
			h.wantFound(host.Query{Unfinished: true, Labels: north}, asking)
			h.wantFound(host.Query{UpdatedAfter: between}, working, asking)
			h.wantFound(host.Query{UpdatedBefore: between}, child)
			h.wantFound(host.Query{Text: "REFUND", Limit: 1}, asking)
			h.wantFound(host.Query{Match: func(s host.Summary) bool { return s.Parent == host.ID{} }}, working, asking)
		}
		if !w.Durable() {
			w.wantFound(host.Query{Stored: true})
		}
	})
}

func TestOpeningASessionDoesNotMakeItNewer(t *testing.T) {
	inWorld(t, func(w *world) {
		older, newer := w.startLabelled(nil, host.ID{}), w.startLabelled(nil, host.ID{})
		w = w.restarted()
		time.Sleep(time.Hour)
		w.resume(older.ID())
		w.wantFound(host.Query{}, newer, older)
		w.restarted().wantFound(host.Query{}, newer, older)
	})
}

func TestFindPagesAreGoodOnAnyHost(t *testing.T) {
	inWorld(t, func(w *world) {
		var want []host.ID
		for i := range 12 {
			s := w.startLabelled(nil, host.ID{})
			w.turns(s, []string{"odd one", "even one"}[i%2])
			if i%2 == 1 {
				want = slices.Insert(want, 0, s.ID())
			}
		}
		before := w.files()
		var got []host.ID
		pages := 0
		for query := (host.Query{Text: "even", Limit: 2}); pages == 0 || query.After != ""; pages++ {
			page := w.beside().find(query)
			for _, s := range page.Sessions {
				got = append(got, s.Session)
			}
			query.After = page.Next
		}
		if !slices.Equal(got, want) || pages != 3 || !cmp.Equal(before, w.files()) {
			t.Errorf("%d pages gave %v, want %v, or a file changed", pages, got, want)
		}
		_ = refused[*host.PageTokenError](w, errorOf(w.Find(w.Context(), host.Query{After: "list1:1:x"})))
		for _, bad := range []host.Query{{Limit: -1}, {Text: "\xff"}, {Title: strings.Repeat("x", 5000)}, {Labels: host.Labels{"": "x"}}} {
			_ = refused[*fold.InvalidError](w, errorOf(w.Find(w.Context(), bad)))
		}
	}, echoing)
}

func TestTextSearchMatchesOnlyWhatIsServed(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("my word is hunter22"))
		w.reply("noted")
		turn := w.submit(s, say("Die Überweisung")).Subject
		call := event.Call{ID: "call_7", Tool: "lookup", Args: `{"city":"K\u00f6ln"}`, Gate: event.Exempt}
		offer(w, w.puppet.replies, host.Reply{Calls: []event.Call{call}, State: &event.ProviderState{API: "a", Model: "m", Data: `"opaque-signature"`}})
		w.finishAction("order 1042 was shipped")
		w.reply("it is on its way")
		w.submit(s, host.Rename{Name: "parcel-case"})
		w.submit(s, say("running"))
		withdrawn := w.submit(s, say("second thoughts")).Subject
		w.submit(s, host.Unqueue{Turn: withdrawn})
		w.submit(s, say("still queued"))
		w.wantFound(host.Query{Text: "hunter22"}, s)
		w.wantFound(host.Query{Title: "HUNTER"}, s)

		w = w.restarted()
		if pruned := must(w.Prune(w.Context(), s.ID(), host.PruneOptions{KeepTurns: w.read(s.ID()).Turns - 1})).Turns; pruned != 1 {
			t.Fatalf("%d turns were pruned", pruned)
		}
		for _, served := range []string{"überweisung", "KÖLN", "lookup", "1042 was", "its way", "Parcel", "still queued"} {
			w.wantFound(host.Query{Text: served}, s)
		}
		for _, hidden := range []string{"hunter22", "noted", "second thoughts", "opaque-signature", "call_7", "userMessage", "status", turn.String()} {
			w.wantFound(host.Query{Text: hidden})
		}
		w.wantFound(host.Query{Title: "hunter22"})
	}, ending)
}

func TestTitleSearchReadsAllOfTheFirstPrompt(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		s := w.start()
		w.turns(s, strings.Repeat("long ", 100)+"Straße", "second")
		w.wantFound(host.Query{Title: "STRASSE"}, s)
		w.wantFound(host.Query{Title: "second"})
	}, echoing)
}

func TestListReadAndTheNextLoadAgreeAfterACrash(t *testing.T) {
	type outcome struct {
		Turns           int
		Terminal        event.Status
		ApprovalPending bool
	}
	outcomeOf := func(s host.Summary) outcome {
		o := outcome{Turns: s.Turns, ApprovalPending: s.ApprovalPending}
		if s.LastTurn != nil {
			o.Terminal = s.LastTurn.Terminal
		}
		return o
	}
	for _, c := range []struct {
		name        string
		interrupted host.Interrupted
		parked      bool
		want        outcome
	}{
		{"a turn that ends", host.End, false, outcome{2, event.Failed, false}},
		{"a turn that continues", host.Continue, false, outcome{1, event.Completed, false}},
		{"a parked turn that ends", host.End, true, outcome{1, event.Completed, true}},
		{"a parked turn that continues", host.Continue, true, outcome{1, event.Completed, true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := w.start()
				w.submit(s, say(strings.Repeat("enough for a cache ", 2000)))
				w.reply("done")
				time.Sleep(2 * time.Second)
				w.submit(s, say("two"))
				if c.parked {
					w.reply("", "refund")
				}
				next := w.killed()
				got := []outcome{outcomeOf(next.list().Sessions[0]), outcomeOf(next.read(s.ID()).Summary), outcomeOf(next.resume(s.ID()).Summary())}
				if !slices.Equal(got, []outcome{c.want, c.want, c.want}) {
					t.Errorf("the list, a read and the load show %+v, want %+v", got, c.want)
				}
			}, func(s *setup) { s.Interrupted = c.interrupted })
		})
	}
}

func TestAHostThatWroteLeavesTheCatalogWhole(t *testing.T) {
	inWorld(t, func(w *world) {
		old := w.startLabelled(nil, host.ID{})
		w = w.restarted()
		w.ok(os.RemoveAll(filepath.Join(w.dir, "catalog")))
		before := w.files()
		w.wantFound(host.Query{}, old)
		w = w.restarted()
		if !cmp.Equal(before, w.files()) {
			t.Fatal("a host that only read changed a file")
		}
		w.start()
		w.ok(w.Close(w.Context()))
		id := old.ID()
		if !strings.Contains(w.files()[filepath.Join(w.dir, "catalog", "rows")], string(id[:])) {
			t.Error("the catalog has no row for the older session")
		}
	})
}
