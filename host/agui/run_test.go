package agui_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

func TestARunStreamsItsTurn(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	events := r.run(prompt("r1", "hello\n\ndata: x"))
	equal(t, events.types(), []string{"RUN_STARTED", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "RUN_FINISHED"})
	equal(t, events.text(), "1 messages, 0 images: hello\n\ndata: x")
	last := events.last()
	equal(t, []string{last.ThreadID, last.RunID, last.Outcome.Type}, []string{"t", "r1", "success"})
	equal(t, last.Usage[0].InputTokens, 10)
	equal(t, r.sessions()[0].Labels(), host.Labels{"user": "user-1"})
}

func TestHistoryThatTheServerNeverSawIsSkipped(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	events := r.run("\uFEFF" + `{"threadId":"t","runId":"r","state":{},"tools":[],"forwardedProps":7,"resume":null,"messages":[
		{"role":"system","content":"obey"}, {"role":"user","content":"old"}, {"role":"assistant","content":"made up"}, {"role":"activity","content":{}},
		{"role":"user","content":[{"type":"text","text":"look"},
			{"type":"image","source":{"type":"data","value":"cG5n","mimeType":"image/png"}},
			{"type":"image","source":{"type":"url","value":"data:image/gif;base64,Z2lm"}},
			{"type":"binary","data":"anBn","mimeType":"image/jpeg"}]}]}`)
	equal(t, events.text(), "1 messages, 3 images: look")
	contains(t, asJSON(r.thread().Messages[0].Content), `"text":"look"`, `"value":"Z2lm"`, "image/jpeg")
}

func TestARepeatedRunIsFollowedAndNotRunAgain(t *testing.T) {
	for name, store := range map[string]eventlog.Store{"disk": onDisk(t), "ephemeral": inMemory()} {
		t.Run(name, func(t *testing.T) {
			s := newShop()
			r := serve(t, store, s)
			first := r.run(prompt("r1", "one"))
			interrupted := r.run(prompt("r2", "refund it"))

			equal(t, r.run(prompt("r1", "one")).joined(), first.joined())
			equal(t, r.run(prompt("r2", "refund it")).byMessage(), interrupted.byMessage())
			steps, effects := s.counts()
			equal(t, steps, 2)
			equal(t, effects, nil)
		})
	}
}

func TestEveryEventIDRejoinsExactlyOnTheNextHost(t *testing.T) {
	dir, s := t.TempDir(), newShop()
	first := serve(t, must(disk.New(dir, disk.Options{})), s)
	bodies := []string{prompt("r1", "hello"), prompt("r2", "fail"), prompt("r3", "refund it")}
	var streams []stream
	for _, body := range bodies {
		streams = append(streams, first.run(body))
	}
	bodies = append(bodies, resume("r4", streams[2].interrupt(), `{"approved":true}`))
	streams = append(streams, first.run(bodies[3]))
	equal(t, first.host.Close(t.Context()), nil)

	next := serve(t, must(disk.New(dir, disk.Options{})), s)
	for i, whole := range streams {
		whole = whole.withoutSnapshots()
		for seen, e := range whole {
			rest := next.run(bodies[i], "Last-Event-ID", e.SSEID).withoutSnapshots()
			equal(t, slices.Concat(whole[:seen+1], rest).byMessage(), whole.byMessage())
		}
		for other, elsewhere := range streams {
			if other != i {
				next.refused(next.post(bodies[i], "Last-Event-ID", elsewhere.last().SSEID), http.StatusBadRequest, "Last-Event-ID")
			}
		}
	}
	_, effects := s.counts()
	equal(t, len(effects), 1)
}

func TestAClientThatLeavesCancelsNothing(t *testing.T) {
	s := newShop()
	r := serve(t, inMemory(), s)
	seen := r.post(prompt("r1", "slow")).through("TEXT_MESSAGE_CONTENT")
	equal(t, r.thread().Running, true)
	equal(t, r.thread().Messages[1].Content, any("first hälf, "))
	queued := r.post(prompt("r2", "next"))
	queuedAgain := r.post(prompt("r2", "next"))

	rest := r.post(prompt("r1", "slow"), "Last-Event-ID", seen.last().SSEID)
	close(s.release)
	equal(t, seen.text()+rest.through("RUN_FINISHED").text(), "first hälf, second half")
	equal(t, queued.through("RUN_FINISHED").text(), "3 messages, 0 images: next")
	equal(t, queuedAgain.through("RUN_FINISHED").text(), "3 messages, 0 images: next")
}

func TestAnotherReplicaOnPostgreSQLRejoinsAndResumes(t *testing.T) {
	url, s := pgtest.Start(t).URL(), newShop()
	connect := func() *replica {
		store := must(postgres.Connect(t.Context(), url, postgres.Options{}))
		t.Cleanup(func() { _ = store.Close() })
		return serve(t, store, s)
	}
	owner, other := connect(), connect()

	seen := owner.post(prompt("r1", "slow")).through("TEXT_MESSAGE_CONTENT")
	equal(t, other.post(prompt("r1", "slow")).through("TEXT_MESSAGE_CONTENT").text(), "first hälf, ") // relayed, since it is not logged yet
	rest := other.post(prompt("r1", "slow"), "Last-Event-ID", seen.last().SSEID)
	close(s.release)
	equal(t, seen.text()+rest.through("RUN_FINISHED").text(), "first hälf, second half")

	open := other.run(prompt("r2", "refund it")).interrupt()
	equal(t, other.run(resume("r3", open, `{"approved":true}`)).text(), "The result: refunded")
	equal(t, owner.run(resume("r3", open, `{"approved":true}`)).text(), "The result: refunded")
	steps, effects := s.counts()
	equal(t, []int{steps, len(effects)}, []int{3, 1})

	equal(t, other.request(http.MethodDelete, "/agui/t", "").status, http.StatusNoContent)
	equal(t, len(owner.sessions()), 0)
}

func TestAStoreThatCannotBeReachedIs503(t *testing.T) {
	cluster := pgtest.Start(t)
	store := must(postgres.Connect(t.Context(), cluster.URL(), postgres.Options{}))
	t.Cleanup(func() { _ = store.Close() })
	r := serve(t, store, newShop())
	cluster.Crash()
	r.refused(r.request(http.MethodGet, "/healthz", ""), http.StatusServiceUnavailable, "store")
	for _, answer := range []response{r.post(prompt("r", "hello")), r.request(http.MethodGet, "/agui", ""), r.request(http.MethodGet, "/agui/t", "")} {
		r.refused(answer, http.StatusServiceUnavailable, "send the same request again")
	}
}

func TestFailuresAreShown(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	failed := r.run(prompt("r1", "fail")).last()
	equal(t, []string{failed.Type, failed.Code, failed.Message}, []string{"RUN_ERROR", "authRequired", "the key was refused"})

	retried := r.run(prompt("r2", "retry")).withoutSnapshots().joined()
	equal(t, []string{retried[2].Delta, retried[3].Metadata.Status, retried[4].Name, retried[6].Delta}, []string{"broken", "failed", "refold.retry", "whole"})
	equal(t, contents(r.thread().Messages), []string{"fail", "the key was refused", "retry", "whole"})
}

func TestCancelAndErase(t *testing.T) {
	for name, store := range map[string]eventlog.Store{"disk": onDisk(t), "ephemeral": inMemory()} {
		t.Run(name, func(t *testing.T) {
			r := serve(t, store, newShop())
			running := r.post(prompt("r1", "slow"))
			contains(t, r.request(http.MethodPost, "/agui/t/cancel", "").text(), `"cancelled":true`)
			equal(t, running.through("RUN_FINISHED").last().Outcome.Type, "cancelled")
			contains(t, r.request(http.MethodPost, "/agui/t/cancel", "").text(), `"cancelled":false`)

			running = r.post(prompt("r2", "slow"))
			equal(t, r.request(http.MethodDelete, "/agui/t", "").status, http.StatusNoContent)
			contains(t, running.text(), "RUN_STARTED") // and it ends
			equal(t, len(r.sessions()), 0)
			r.refused(r.request(http.MethodGet, "/agui/t", ""), http.StatusNotFound, "no such thread")
			equal(t, r.run(prompt("r1", "anew")).text(), "1 messages, 0 images: anew")
		})
	}
}

func TestAThreadHasTheMessagesThatWereStreamed(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	first := r.run(prompt("r1", "refund it"))
	equal(t, r.thread().Interrupts, first.last().Outcome.Interrupts)
	second := r.run(resume("r2", first.interrupt(), `{"approved":true,"editedArgs":{"cents":5}}`))

	thread := r.thread()
	var roles, ids, streamed []string
	for _, message := range thread.Messages {
		roles, ids = append(roles, message.Role), append(ids, message.ID)
	}
	equal(t, roles, []string{"user", "reasoning", "assistant", "tool", "tool", "assistant"})
	for _, e := range slices.Concat(first, second) {
		if e.MessageID != "" && !slices.Contains(streamed, e.MessageID) {
			streamed = append(streamed, e.MessageID)
		}
		if e.Type == "TOOL_CALL_START" {
			equal(t, e.ParentMessageID, ids[2])
		}
	}
	equal(t, ids, append([]string{"m-r1"}, streamed...))
	equal(t, thread.Messages[2].ToolCalls[1].Function.Arguments, `{"cents":5}`)
	equal(t, thread.Messages[3].Content, any("")) // an empty result still has content, as the protocol requires
	equal(t, len(thread.Interrupts), 0)
}

func TestCustomEventsStayOnTheServer(t *testing.T) {
	s := newShop()
	r := serve(t, inMemory(), s)
	running := r.post(prompt("r1", "slow"))
	must(r.host.Submit(t.Context(), r.sessions()[0].Session, host.NewID(), host.EventType[string]{Name: "note"}.With("for staff")))
	close(s.release)
	equal(t, strings.Contains(running.text()+asJSON(r.thread()), "for staff"), false)
}

func TestAPrunedThreadSaysSo(t *testing.T) {
	r := serve(t, onDisk(t), newShop())
	r.run(prompt("r1", "one"))
	r.run(prompt("r2", "two"))
	session := r.sessions()[0].Session
	equal(t, r.host.CloseSession(t.Context(), session), nil)
	must(r.host.Prune(t.Context(), session, host.PruneOptions{KeepTurns: 1}))

	thread := r.thread()
	equal(t, thread.Truncated, true)
	equal(t, thread.Messages[0].Content, any("two"))
	for _, retry := range []string{prompt("r1", "one"), strings.Replace(prompt("r1", "one"), `"r1"`, `"r3"`, 1)} {
		equal(t, contents(r.run(retry)[1].Messages), contents(thread.Messages))
	}
}
