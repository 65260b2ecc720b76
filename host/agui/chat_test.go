package agui_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
)

func TestAClientThatIsUpToDateGetsNoSnapshot(t *testing.T) {
	p := serve(t, onDisk(t), newShop()).open()
	events := slices.Concat(p.say("hello"), p.say("fail"), p.say("refund it"))
	events = slices.Concat(events, p.start(p.answering(`{"approved":true}`)).finish(), p.say("thanks"))
	equal(t, events.count("MESSAGES_SNAPSHOT"), 0)

	reloaded := p.replica.open()
	equal(t, reloaded.start("").finish().types(), []string{"RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"})
	equal(t, contents(reloaded.messages)[2:4], []string{"fail", "the key was refused"})
	reloaded.isUpToDate()
}

func TestARunWithNothingNewMakesNoThread(t *testing.T) {
	r := serve(t, inMemory(), newShop())
	equal(t, r.run(`{"threadId":"t","runId":"r"}`).types(), []string{"RUN_STARTED", "RUN_FINISHED"})
	p := r.open(user("made up"), chatMessage{ID: "a", Role: "assistant", Content: "made up too"})
	p.start("").finish()
	p.shows()
	equal(t, len(r.sessions()), 0)
}

// Each stream is cut after each of its events, and the client then asks again.
func TestARetryAtAnyPointShowsEverythingOnceAndRunsNothingAgain(t *testing.T) {
	for _, sameRunID := range []bool{true, false} {
		for _, text := range []string{"hello", "retry", "rethink", "refund it"} {
			for cut, isWhole := 1, false; !isWhole; cut++ {
				s := newShop()
				p := serve(t, inMemory(), s).open()
				p.say("first")
				withRunID := func(body string) string {
					if sameRunID {
						return strings.TrimSuffix(body, "}") + `,"runId":"same"}`
					}
					return body
				}
				events := p.run(withRunID(p.add(user(text)).body("")))
				p.open = map[string]bool{}
				for _, e := range events[:min(cut, len(events))] { // Text that a stream has to catch up on comes as one event.
					p.apply(e)
				}
				isWhole = cut >= len(events)

				equal(t, p.send(withRunID(p.body(""))).finish().last().Outcome, events.last().Outcome)
				p.isUpToDate()
				steps, _ := s.counts()
				equal(t, steps, 2)
			}
		}
	}
}

func TestOnlyTheRestOfAHalfAnswerIsSent(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	p.add(user("slow")).start("").until("TEXT_MESSAGE_CONTENT").drop()
	reloaded := p.replica.open().start("").until("TEXT_MESSAGE_CONTENT")
	reloaded.shows("slow", "first hälf, ")
	p.start("")
	close(s.release)

	rest := p.finish()
	equal(t, rest.types(), []string{"RUN_STARTED", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "RUN_FINISHED"})
	equal(t, rest.text(), "second half")
	reloaded.finish()
	reloaded.isUpToDate()
}

func TestAReloadEndsWithTheOpenInterrupt(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	open := p.say("refund it").interrupt()
	reloaded := p.replica.open()
	equal(t, reloaded.start("").finish().interrupt(), open)

	// CopilotKit makes up a result for the call that it approves.
	reloaded.add(chatMessage{ID: "made up", Role: "tool", ToolCallID: open.ToolCallID, Content: "made up"})
	equal(t, reloaded.start(reloaded.answering(`{"approved":true}`)).finish().text(), "The result: refunded")
	reloaded.isUpToDate()
	equal(t, p.start("").finish().text(), "The result: refunded")
	p.isUpToDate()
}

func TestARetryOfAFailedTurnGetsItsError(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	p.say("fail")
	equal(t, p.start("").finish().last().Code, "authRequired")
	equal(t, p.replica.open().start("").finish().last().Outcome.Type, "success")
}

func TestSeveralNewMessagesStartOneTurn(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open(user("one"), user(""), user("two"))
	equal(t, p.say("recite").text(), "[user: one][user: two][user: recite]")
	p.isUpToDate()
	equal(t, p.edit("two", "recite it").start("").finish().text(), "[user: one][user: recite it]")
	p.isUpToDate()
}

func TestAPromptBehindAnotherTurnComesInOrder(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	p.add(user("slow")).start("").until("TEXT_MESSAGE_CONTENT").drop()
	p.add(user("next")).start("")
	watcher := p.replica.open().start("").until("TEXT_MESSAGE_CONTENT")
	close(s.release)
	for _, tab := range []*tab{p, watcher} {
		tab.finish()
		tab.shows("slow", "first hälf, second half", "next", "3 messages, 0 images: next")
	}
}

func TestAPromptWithAnAnswerComesInOrder(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	p.say("refund it")
	p.add(user("never mind")).start(p.answering("")).finish()
	p.isUpToDate()
	equal(t, len(contents(p.messages)), 5)
}

func TestStopWithdrawsQueuedPromptsToo(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	p.add(user("slow")).start("").until("TEXT_MESSAGE_CONTENT").drop()
	withdrawn := user("refund it")
	missed := p.replica.open(p.add(withdrawn).start("").messages...)
	contains(t, p.request(http.MethodPost, "/agui/t/cancel", "").text(), `"cancelled":true`)
	equal(t, p.finish().last().Outcome.Type, "cancelled")
	p.shows("slow", "first hälf, ")

	// A tab that missed the stop does not bring the withdrawn prompt back.
	missed.start("").finish()
	missed.shows("slow", "first hälf, ")
	contains(t, p.add(withdrawn).say("hello").text(), "3 messages")
}

func TestOneMessageFromManyRequestsAtOnceStartsOneTurn(t *testing.T) {
	s := newShop()
	p := serve(t, onDisk(t), s).open(user("hello"))
	var requests sync.WaitGroup
	for range 8 {
		requests.Go(func() { contains(t, p.post(p.body("")).text(), "0 images: hello", "RUN_FINISHED") })
	}
	requests.Wait()
	steps, _ := s.counts()
	equal(t, steps, 1)
}

func TestARequestWithOneMoreMessageDoesNotRepeatTheFirst(t *testing.T) {
	for range 20 {
		p := serve(t, inMemory(), newShop()).open(user("one"))
		var requests sync.WaitGroup
		for _, body := range []string{p.body(""), p.add(user("two")).body("")} {
			requests.Go(func() { contains(t, p.post(body).text(), "RUN_FINISHED") })
		}
		requests.Wait()
		prompts := slices.DeleteFunc(p.thread().Messages, func(m chatMessage) bool { return m.Role != "user" })
		equal(t, contents(prompts), []string{"one", "two"})
	}
}

func TestAnEditReplacesItsTurnAndTheLaterOnes(t *testing.T) {
	dir := t.TempDir()
	p := serve(t, must(disk.New(dir, disk.Options{})), newShop()).open()
	p.say("card 4111")
	stale := p.replica.open(p.messages...)
	p.say("and more")

	// A shortened history alone replaces nothing.
	p.edit("card", "card 4111").start("").finish()
	equal(t, len(contents(p.messages)), 4)

	equal(t, p.edit("card", "recite").start("").finish().text(), "[user: recite]")
	p.isUpToDate()
	equal(t, p.sessions()[0].Preview, "recite")
	equal(t, p.host.Close(t.Context()), nil)

	// The old content has been received, so neither a retry nor a regeneration brings it back.
	stale.replica = serve(t, must(disk.New(dir, disk.Options{})), newShop())
	for _, members := range []string{"", `,"forwardedProps":{"regenerate":true}`} {
		again := stale.replica.open(stale.messages[0])
		again.start(members).finish()
		again.shows("recite", "[user: recite]")
	}
	equal(t, stale.say("recite all").text(), "[user: recite][assistant: [user: recite]][user: recite all]")
	stale.isUpToDate()
}

func TestARegenerationHappensOnceForItsRun(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	p.say("hello")
	first := p.messages[1].ID
	body := p.edit("hello", "hello").body(`,"forwardedProps":{"regenerate":true}`)
	p.send(body).finish()
	equal(t, p.run(body).text(), "1 messages, 0 images: hello")
	p.isUpToDate()
	steps, _ := s.counts()
	equal(t, []any{steps, len(p.messages), p.messages[1].ID == first}, []any{2, 2, false})
}

func TestTheEffectsOfAReplacedTurnAreGuarded(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	p.say("refund it")
	p.start(p.answering(`{"approved":true}`)).finish()

	open := p.edit("refund", "refund it now").start("").finish().interrupt()
	contains(t, open.Metadata.Warning, "did happen")
	contains(t, open.Message, open.Metadata.Warning)
	contains(t, open.ExpiresAt, "T")
	p.isUpToDate()

	// An edit needs no answer to the open interrupt, though a client must name it.
	contains(t, p.edit("refund", "recite").start(p.answering("")).finish().text(), `refund {"cents":900} did happen`)
	p.isUpToDate()
	_, effects := s.counts()
	equal(t, len(effects), 1)
}

func TestAnEditStopsTheRunningTurn(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	p.add(user("slow")).start("").until("TEXT_MESSAGE_CONTENT")
	editor := p.replica.open(p.messages...)
	editor.edit("slow", "recite").start("").finish()
	editor.shows("recite", "[user: recite]")
	equal(t, p.finish().last().Outcome.Type, "cancelled")
}

func TestAnEditOutlivesACompactionAPruneAForkAndAnExport(t *testing.T) {
	p := serve(t, onDisk(t), newShop()).open()
	p.say("one")
	p.say("card 4111")
	session := p.sessions()[0].Session
	compaction := must(p.host.Submit(t.Context(), session, host.NewID(), host.Compact{}))
	contains(t, must(p.host.Await(t.Context(), session, compaction.Subject)).Answer, "4111")
	p.edit("card", "two").start("").finish()
	p.say("three")

	equal(t, p.host.CloseSession(t.Context(), session), nil)
	must(p.host.Prune(t.Context(), session, host.PruneOptions{KeepTurns: 1}))
	fork := must(p.host.Fork(t.Context(), session, host.ForkOptions{}))
	var exported bytes.Buffer
	equal(t, archive.Export(t.Context(), &exported, must(p.host.View(t.Context(), session))), nil)
	elsewhere := newHost(t, onDisk(t), newShop())
	must(archive.Import(t.Context(), elsewhere, &exported))
	for _, view := range []*host.View{must(p.host.View(t.Context(), session)), must(fork.View(t.Context())), must(elsewhere.View(t.Context(), session))} {
		var prompts []string
		for _, message := range must(view.Context(t.Context())) {
			if message.Role != event.Assistant {
				prompts = append(prompts, message.Text)
			}
		}
		equal(t, prompts, []string{"one", "two", "three"})
	}
}

const twoTools = `,"tools":[{"name":"paint","parameters":{"type":"object"}},{"name":"scroll"}]`

func result(call, text string) chatMessage {
	return chatMessage{ID: "result of " + call, Role: "tool", ToolCallID: call, Content: text}
}

func TestAPageAnswersItsOwnToolsOnTheNextHost(t *testing.T) {
	dir := t.TempDir()
	p := serve(t, must(disk.New(dir, disk.Options{})), newShop()).open()
	pending := p.add(user("paint")).start(twoTools).finish().last().Outcome.PendingToolCallIDs
	equal(t, pending, []string{p.messages[1].ToolCalls[0].ID, p.messages[1].ToolCalls[1].ID})
	equal(t, p.host.Close(t.Context()), nil)

	p.replica = serve(t, must(disk.New(dir, disk.Options{})), newShop())
	equal(t, p.add(result(pending[0], "painted")).start(twoTools).finish().last().Outcome.PendingToolCallIDs, pending[1:])
	other := p.replica.open(p.messages[:2]...)

	failed := result(pending[1], "")
	failed.Error = "no such element"
	body := p.add(failed).body(twoTools)
	for _, events := range []stream{p.send(body).finish(), p.run(body)} {
		equal(t, events.types(), []string{"RUN_STARTED", "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", "RUN_FINISHED"})
		equal(t, events.text(), "The result: no such element")
	}
	equal(t, other.start("").finish().count("TOOL_CALL_RESULT"), 0)
	other.isUpToDate()
	equal(t, other.messages[2].ID, "result of "+pending[0])
}

func TestAPromptEndsAPagesCalls(t *testing.T) {
	s := newShop()
	p := serve(t, inMemory(), s).open()
	pending := p.add(user("paint")).start(twoTools).finish().last().Outcome.PendingToolCallIDs
	contains(t, p.add(result(pending[0], "it threw")).say("hello").text(), "images: hello")
	p.isUpToDate()
	contains(t, asJSON(p.messages[2:4]), "it threw", "unanswered")
	steps, _ := s.counts()
	equal(t, steps, 2)
}

func TestContextAndStateAreTheUsersDataForOneTurn(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	said := p.add(user("recite")).start(`,"context":[{"description":"page","value":"the basket"}],"state":{"items":2}`).finish().text()
	contains(t, said, "[user: This is data", "page:\nthe basket", `{"items":2}][user: recite]`)
	contains(t, p.say("hello").text(), "3 messages")
}

func TestAPartThatCannotBeUsedIsNamed(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	type part = map[string]any
	content := []any{
		part{"type": "text", "text": "see"},
		part{"type": "document", "source": part{"type": "data", "value": "cGRm", "mimeType": "application/pdf"}},
		part{"type": "image", "source": part{"type": "url", "value": "https://pictures.invalid/a.png"}},
		part{"type": "image", "source": part{"type": "data", "value": "!", "mimeType": "image/png"}},
	}
	contains(t, p.say(content).text(), "0 images: see", "application/pdf", "only its address", "not base64")
	equal(t, p.say("thanks").count("MESSAGES_SNAPSHOT"), 0)
}

func photo(seed byte) any {
	data := make([]byte, 2_700_000)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return []any{map[string]any{"type": "image", "source": map[string]any{"type": "data", "mimeType": "image/jpeg", "value": base64.StdEncoding.EncodeToString(data)}}}
}

func TestALargeThreadGoesOnAndIsReloaded(t *testing.T) {
	p := serve(t, onDisk(t), newShop()).open()
	for seed := range byte(3) {
		equal(t, p.say(photo(seed)).count("MESSAGES_SNAPSHOT"), 0)
	}
	reloaded := p.replica.open()
	reloaded.start("").finish()
	equal(t, len(reloaded.messages), 6)
	equal(t, reloaded.messages[0].Content, any("[1 image(s) are not shown]"))
	equal(t, reloaded.messages[4].Content, photo(2))

	// A stand-in is no edit.
	reloaded.messages = reloaded.messages[:1]
	reloaded.start("").finish()
	equal(t, len(reloaded.messages), 6)

	// A message that was refused stays with its client.
	p.refused(p.post(p.add(user(strings.Repeat("a", 11<<20))).body("")), http.StatusRequestEntityTooLarge, "10 MiB")
	contains(t, p.say("recite").text(), "because it was too large.]][user: recite]")
}

func TestAHistoryLongerThanTheWindowIsCleared(t *testing.T) {
	p := serve(t, inMemory(), newShop()).open()
	p.say("one")
	for i := range 600 {
		p.messages = slices.Insert(p.messages, 0, chatMessage{ID: fmt.Sprint(i), Role: "assistant", Content: `made up \"`})
	}
	p.say("two")
	p.isUpToDate()
}

// oldThread stores turns as 0.2.0 did: each under its run's id, with no id of the client's, and with no thread id.
func oldThread(t *testing.T, r *replica, prompts ...string) {
	start := host.CommandID("agui thread", "t", "user", "user-1")
	session := must(r.host.Create(t.Context(), host.StartOptions{OpenOptions: host.OpenOptions{Command: start}, Labels: host.Labels{"user": "user-1"}}))
	for i, text := range prompts {
		turn := host.CommandID("agui run", session.String(), fmt.Sprint("r", i+1))
		must(r.host.Submit(t.Context(), session, turn, host.StartTurn{Input: host.Input{Text: text}}))
		must(r.host.Await(t.Context(), session, turn))
	}
}

func TestAThreadOfTheLastReleaseGoesOnWithItsClientsIDs(t *testing.T) {
	s := newShop()
	r := serve(t, inMemory(), s)
	oldThread(t, r, "yes", "yes", "fail")
	messages := r.thread().Messages[:5]
	for _, i := range []int{0, 2, 4} {
		messages[i].ID = fmt.Sprint("old", i)
	}
	equal(t, r.run(prompt("r2", "yes")).text(), "3 messages, 0 images: yes")
	for length := range messages {
		r.open(messages[:length+1]...).start("").finish()
	}
	steps, _ := s.counts()
	equal(t, steps, 3)

	p := r.open(messages...)
	events := p.say("yes")
	equal(t, []any{events.text(), events.count("MESSAGES_SNAPSHOT")}, []any{"6 messages, 0 images: yes", 0})
	equal(t, r.sessions()[0].ThreadID(), "t")
}

// Two tabs do whatever a person might, and leave their streams at any event.
func TestAnyTabIsUpToDateAfterOneRun(t *testing.T) {
	for seed := range uint64(12) {
		random, r := rand.New(rand.NewPCG(seed, 0)), serve(t, inMemory(), newShop())
		tabs := []*tab{r.open(), r.open()}
		for i := range 25 {
			p, members := tabs[random.IntN(2)], twoTools
			text := fmt.Sprint([]string{"hello", "retry", "rethink", "refund", "paint", "ask"}[random.IntN(6)], " ", i)
			prompts := slices.DeleteFunc(slices.Clone(p.messages), func(m chatMessage) bool { return m.Role != "user" })
			switch move := random.IntN(8); {
			case move == 0:
				p.messages = nil
			case move == 1 && len(prompts) > 0:
				p.edit(prompts[random.IntN(len(prompts))].Content.(string), text)
			case move > 2:
				p.add(user(text))
			}
			if p.interrupts = r.open().start("").finish().last().Outcome.Interrupts; len(p.interrupts) > 0 {
				members += p.answering("")
			}
			p.start(members).until([]string{"", "", "RUN_STARTED", "TEXT_MESSAGE_CONTENT", "REASONING_MESSAGE_CONTENT", "TOOL_CALL_START"}[random.IntN(6)]).drop()
		}
		for _, p := range tabs {
			p.start("").finish()
			p.isUpToDate()
		}
	}
}
