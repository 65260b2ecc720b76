package msp_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/host"
)

// logged returns the view events among frames that a page would have, in a page's form.
func logged(frames []object) (events []object) {
	for _, frame := range frames {
		if frame.at("params.sourceRange") != nil && frame["id"] == nil {
			events = append(events, object{"method": frame["method"], "params": frame["params"]})
		}
	}
	return events
}

func TestPagesEqualTheLiveEventsInBothDirections(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "one", "two", "call")
		p.call("turn/interrupt", object{"sessionId": id})
		p.call("session/rename", object{"sessionId": id, "name": " named "})
		live, reader := logged(p.all()), newSite(s.T, s.dir).dial().greet(nil)
		for _, limit := range []int{1, 4, len(live), 1000} {
			p.equal("forward", reader.pages(id, "forward", nil, limit), live)
			p.equal("backward", reader.pages(id, "backward", nil, limit), live)
		}
		delta := p.seen("item/delta")[0]["viewCursor"]
		p.equal("around a delta", slices.Concat(p.pages(id, "backward", delta, 2), p.pages(id, "forward", delta, 2)), live)
		for _, cursor := range []string{"no such cursor", strings.Replace(delta.(string), id, p.start(), 1), "v1:" + id + ":000000000000ffff"} {
			p.refused("missingAnchor", "view/page", object{"sessionId": id, "cursor": cursor, "limit": 1})
			p.refused("missingAnchor", "view/subscribe", object{"sessionId": id, "after": cursor})
			p.refused("missingAnchor", "session/resume", object{"sessionId": id, "cursor": cursor})
		}
	})
}

func TestEvictionAndPruningAnswerViewTruncatedAlike(t *testing.T) {
	check := func(p *peer, id string) {
		earliest := p.refused("viewTruncated", "view/page", object{"sessionId": id, "limit": 10})["earliestCursor"]
		kept := p.pages(id, "forward", earliest, 1000)
		back := p.call("view/page", object{"sessionId": id, "limit": 1000, "direction": "backward"})
		p.equal("a backward page stops at the floor", back.list("events"), kept)
		again := p.refused("viewTruncated", "view/page", object{"sessionId": id, "limit": 1, "direction": "backward", "cursor": back["nextCursor"]})
		p.equal("the earliest cursor", again["earliestCursor"], earliest)
		p.refused("boundaryPruned", "view/page", object{"sessionId": id, "limit": 1, "anchor": "latestCompaction"})
	}
	fill := func(p *peer) string {
		id := p.start()
		p.turns(id, "first")
		p.call("session/compact", object{"sessionId": id})
		p.turns(id, slices.Repeat([]string{strings.Repeat("x", 10<<10)}, 20)...)
		return id
	}
	onSite(t, func(_ *site, p *peer) { check(p, fill(p)) }, ephemeral(128<<10))
	onSite(t, func(s *site, p *peer) {
		id := fill(p)
		s.stop()
		h, _ := newHost(s.T, s.dir)
		var session host.ID
		_ = session.UnmarshalText([]byte(id))
		if _, err := h.Prune(s.Context(), session, host.PruneOptions{KeepTurns: 3}); err != nil {
			t.Fatal(err)
		}
		p = newSite(s.T, s.dir).dial().greet(nil)
		p.equal("history", p.call("session/resume", object{"sessionId": id}).at("history.noneReason"), "projectionUnavailable")
		check(p, id)
	})
}

func TestResumeServesTheFirstRungThatFitsAndSaysWhich(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		served := func(preference, want string) object {
			t.Helper()
			history := object(p.call("session/resume", object{"sessionId": id, "history": preference})["history"].(map[string]any))
			p.equal(preference, strings.TrimSpace(history.text("mode")+" "+history.text("noneReason")), want)
			return history
		}
		p.turns(id, "before")
		p.refused("noBoundary", "view/page", object{"sessionId": id, "limit": 1, "anchor": "latestCompaction"})
		served("anchored", "inline")
		p.equal("a snapshot's items", served("snapshot", "snapshot").at("snapshot.state.items"), served("auto", "inline").at("items"))

		p.call("session/compact", object{"sessionId": id})
		p.turns(id, "after")
		anchored := served("auto", "anchoredSnapshot")
		p.equal("from the boundary", texts(anchored.list("snapshot.state.items"), "kind"), "[compaction userMessage agentMessage]")
		page := p.call("view/page", object{"sessionId": id, "limit": 2, "anchor": "latestCompaction"})
		p.equal("the anchored page", []any{page.at("resolvedAnchor.boundaryCursor"), page.at("events.1.params.item.text")}, []any{anchored.at("snapshot.anchor.boundaryCursor"), "after"})
		p.equal("the whole transcript", len(served("inline", "inline").list("items")), 5)

		p.turns(id, slices.Repeat([]string{strings.Repeat("x", 1<<20+1)}, 5)...)
		elided := served("inline", "snapshot").list("snapshot.state.items")[5]
		p.equal("an elided item", []any{elided.text("text"), elided.at("truncated"), elided.text("outputRef.kind")}, []any{"", true, "text"})
		p.turns(id, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 5)...)
		served("auto", "none historyBudget")
	})
}

func TestASnapshotHasTheLiveStateAndAResumeAsksAgain(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "one")
		cursor := p.seen("turn/completed")[0]["viewCursor"]
		p.turns(id, "call", "queued")
		request := p.seen("approval/request")[0]
		p.equal("exact arguments", request["rawArgs"], `{"n":9007199254740993}`)

		other := s.dial().greet(nil)
		state := other.call("session/resume", object{"sessionId": id, "history": "snapshot"})
		p.equal("the state", []any{state.at("pendingRequests.0.approvalId"), state.at("history.snapshot.state.activeTurn.turnId"), len(state.list("history.snapshot.state.queuedTurns"))},
			[]any{request["approvalId"], request["turnId"], 1})
		from := len(other.all())
		other.call("session/resume", object{"sessionId": id, "cursor": cursor})
		p.equal("after the answer", texts(other.all()[from:], "method"), "[ turn/started item/completed item/started approval/requested approval/request]")
		p.equal("the request", other.last()["params"], map[string]any(request))

		decide := object{"sessionId": id, "approvalId": request["approvalId"], "requirementId": request["currentRequirementId"], "choiceId": "abort", "feedback": "private"}
		other.call("approval/decide", decide)
		resolved := p.seen("approval/resolved")[0]
		p.equal("the loser is told", p.refused("approvalAlreadyResolved", "approval/decide", decide).at("resolution.viewCursor"), resolved["viewCursor"])
		p.equal("feedback on the resolution", strings.Contains(fmt.Sprint(resolved), "private"), false)
	})
}

func TestDamageThatAResumeMeetsRefusesItBeforeAnythingIsWritten(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		p.turns(id, "needle", strings.Repeat("x", 1<<20), "in a later segment")
		s.stop()
		segments, _ := filepath.Glob(filepath.Join(s.dir, "sessions", id, "wal", "*"))
		first, _ := os.ReadFile(segments[0])
		last, _ := os.ReadFile(segments[len(segments)-1])
		_ = os.WriteFile(segments[0], bytes.Replace(first, []byte("needle"), []byte("noodle"), 1), 0o600)

		p = newSite(s.T, s.dir).dial().greet(nil)
		p.refused("internal", "session/resume", object{"sessionId": id})
		after, _ := os.ReadFile(segments[len(segments)-1])
		p.equal("the log's size", len(after), len(last))
		p.refused("sessionNotLoaded", "turn/start", prompt(id, "hi"))
	})
}

func TestALongFieldIsCutAndCanBeReadBackWhole(t *testing.T) {
	for _, unit := range []string{"\u2028", "\x01", "é"} {
		onSite(t, func(_ *site, p *peer) {
			id, whole := p.start(), strings.Repeat(unit, 1_300_000)
			p.turns(id, whole)
			item := object(p.seen("item/completed")[1]["item"].(map[string]any))
			p.equal("the deltas are the cut text", strings.Join(texts(p.seen("item/delta"), "delta"), "") == item["text"], true)
			p.equal("the cut", []any{item["truncated"], len(item.text("text"))}, []any{true, 1 << 20 / len(unit) * len(unit)})
			params, got := object{"sessionId": id, "itemId": item["itemId"], "outputRef": item.at("outputRef.id")}, ""
			for part := (object{}); part["eof"] != true; got += part.text("content") {
				params["offsetBytes"] = len(got)
				part = p.call("item/readOutput", params)
			}
			p.equal("read back", got == whole, true)
			if params["offsetBytes"] = 1; len(unit) > 1 {
				p.equal("aligned", p.refused("invalidParams", "item/readOutput", params)["alignedNextOffset"], len(unit))
			}
			params["itemId"] = id
			p.refused("notFound", "item/readOutput", params)
			p.equal("pages", len(p.pages(id, "backward", nil, 1000)), 5)
		})
	}
}

func TestAnApprovalShowsAllTheArgumentsThatFitAndSaysIfThatIsNotAll(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		p.turns(p.start(), "large call")
		shown, note, _ := strings.Cut(p.seen("approval/request")[0].text("rawArgs"), "…")
		p.equal("past a field's limit, and marked", []any{len(shown) > 1<<20, strings.Contains(note, fmt.Sprint(2<<20-len(shown)))}, []any{true, true})
	})
}

func TestAClientThatStopsReadingStallsNobodyAndItsGapsCanBeFilled(t *testing.T) {
	onSite(t, func(s *site, fast *peer) {
		slow, id := s.dial().greet(nil), fast.start()
		slow.call("view/subscribe", object{"sessionId": id})
		resume := slow.pause()
		flood := slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 7)
		fast.turns(id, append(flood, "ask")...)
		fast.call("userInput/cancel", object{"sessionId": id, "userInputId": fast.seen("userInput/request")[0]["userInputId"]})
		fast.turns(id, "and then the session goes quiet")
		resume()

		fast.equal("gaps for the fast client", len(fast.seen("view/gap")), 0)
		slow.equal("protected frames", []any{len(slow.seen("view/gap")) > 0, len(slow.seen("userInput/request")), len(slow.seen("userInput/settled"))}, []any{true, 1, 1})
		want, got := logged(fast.all()), logged(slow.all())
		for _, gap := range slow.seen("view/gap") {
			for _, e := range slow.pages(id, "forward", gap["after"], 1000) {
				if e.text("params.viewCursor") < gap.text("next") {
					got = append(got, e)
				}
			}
		}
		cursors := texts(got, "params.viewCursor")
		slices.Sort(cursors)
		slow.equal("after filling", cursors, texts(want, "params.viewCursor"))
	})
}

func TestOptOutsAreHonouredExceptForProtectedFrames(t *testing.T) {
	onSite(t, func(s *site, _ *peer) {
		p := s.dial().greet(object{"userInputDialogs": false, "optOutNotificationMethods": []string{"item/delta", "session/started", "userInput/settled", "no/such"}})
		id := p.start()
		p.turns(id, "hello", "ask")
		p.call("userInput/answer", object{"sessionId": id, "userInputId": p.seen("userInput/requested")[0]["userInputId"], "answers": []object{{"questionId": "q1", "selectedLabel": "this"}}})
		for method, want := range map[string]int{"item/delta": 0, "session/started": 0, "userInput/request": 0, "userInput/settled": 1, "turn/completed": 2} {
			p.equal(method, len(p.seen(method)), want)
		}
	})
}

func TestUnsubscribeStopsEventsAndSubscribeReplaysThem(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		started := p.call("session/start", nil)
		id := started.text("session.sessionId")
		for range 2 {
			p.call("view/unsubscribe", object{"sessionId": id})
		}
		p.turns(id, "unseen")
		p.equal("while away", len(logged(p.all())), 0)
		p.call("view/subscribe", object{"sessionId": id, "after": started["viewCursor"]})
		p.turns(id, "seen")
		p.equal("once back", logged(p.all()), p.pages(id, "forward", nil, 100))
	})
}

func TestARetriedStartOrForkGetsItsFirstAnswerAfterMoreHasHappened(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		start := object{"commandId": host.NewID()}
		started := p.call("session/start", start)
		p.turns(started.text("session.sessionId"), "one")
		fork := object{"commandId": host.NewID(), "sessionId": started.at("session.sessionId")}
		forked := p.call("session/fork", fork)
		time.Sleep(time.Minute)
		p.turns(forked.text("session.sessionId"), "two")
		s.stop()
		p = newSite(s.T, s.dir).dial().greet(nil)
		p.equal("the start", p.call("session/start", start), started)
		p.equal("the fork", p.call("session/fork", fork), forked)
		p.equal("its history", texts(forked.list("history.items"), "text"), "[one one]")
	})
}

func TestListPagesEachSessionOnceAndFilters(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		var ids []string
		for i := range 12 { // The clock stands still, so all have the same timestamp.
			ids = append(ids, p.call("session/start", object{"workspaceRoot": fmt.Sprint("/project", i%3)}).text("session.sessionId"))
		}
		cutoff := time.Now()
		for _, changing := range []bool{false, true} {
			var listed []string
			for cursor := any(nil); ; {
				asker := p
				if !changing {
					asker = s.dial().greet(nil) // A cursor is good on any connection.
				}
				page := asker.call("session/list", object{"limit": 5, "cursor": cursor})
				listed = append(listed, texts(page.list("sessions"), "sessionId")...)
				if cursor = page["nextCursor"]; cursor == nil {
					break
				}
				if changing {
					time.Sleep(time.Second)
					p.turns(slices.Min(ids), "Check the e\u0301clair recipe")
				}
			}
			p.equal("listed", slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(ids)))
		}
		p.call("session/rename", object{"sessionId": slices.Min(ids), "name": "release-notes"})
		text := func(field string, terms ...string) object {
			return object{"filter": object{"text": object{"fields": []string{field}, "allOf": terms}}}
		}
		for want, cases := range map[int][]object{
			0:  {text("title", "eck"), text("title", "eclair"), text("name", "check"), {"filter": object{"branch": object{"anyOf": []string{"main"}}}}},
			1:  {text("title", " ÉCL ", "check"), text("name", "notes"), {"updatedAfter": cutoff}, {"filter": object{"sessionId": object{"anyOf": []string{strings.ToUpper(ids[0])}}}}},
			4:  {{"workspaceRoot": "/project1/"}},
			12: {{"filter": object{}}, {"filter": object{"branch": object{"anyOf": []any{nil}}}}},
		} {
			for _, params := range cases {
				page := p.call("session/list", params)
				p.equal(fmt.Sprint(params), []any{len(page.list("sessions")), page["appliedFilter"] != nil}, []any{want, params["filter"] != nil})
			}
		}
		p.equal("the echo", p.call("session/list", text("title", " ÉCL ", "b", "B")).at("appliedFilter.text.allOf"), "[b écl]")
	})
}
