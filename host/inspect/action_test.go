package inspect_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/refold/refold/host"
)

func TestASecondClickIsTheSameDecision(t *testing.T) {
	w := newWorld(t, "")
	session, turn, approval := w.park(north, refundA1)
	b := w.as(clerk)
	unedited := b.get("").all(`(?s)<textarea[^>]*>(.*?)</textarea>`)[0]
	b.post(session, "approve", approval, "args", unedited+"\r\n").is(200, "Approved.")
	b.post(session, "approve", approval, "args", unedited).is(200, "it counts once")
	w.Result(session, turn)
	if calls := w.Calls(session); len(w.paid()) != 1 || calls[0].Edited {
		t.Errorf("the calls are %+v, and %v was paid", calls, w.paid())
	}
}

func TestAStalePageDecidesNoOtherRequest(t *testing.T) {
	w := newWorld(t, "")
	session, turn, first := w.park(north, refundA1)
	w.as(manager).post(session, "reject", first, "reason", "too much").is(200, "Rejected.")
	w.Result(session, turn)
	w.Prompt(session, `refund {"order":"A2","cents":5}`)
	second := w.Pending(session).Approval.Approval

	w.as(clerk).post(session, "approve", first).is(409, "already settled", "manager rejected the call: too much")
	w.as(clerk).post(session, "cancel", turn).is(409, "already ended")
	if pending := w.view(session).Pending(); pending == nil || pending.Approval.Approval != second {
		t.Errorf("the session waits for %+v", pending)
	}
}

func TestTwoPeopleAtOnceGiveOneDecision(t *testing.T) {
	w := newWorld(t, "")
	session, turn, approval := w.park(north, refundA1)
	answers := make([]response, 2)
	var people sync.WaitGroup
	for i, b := range []browser{w.as(clerk), w.as(manager)} {
		people.Go(func() { answers[i] = b.post(session, "approve", approval) })
	}
	people.Wait()
	slices.SortFunc(answers, func(a, b response) int { return a.Code - b.Code })
	winner := answers[0].is(200, "Approved.").all(`class="viewer">(\w+)`)[0]
	answers[1].is(409, winner+" approved the call.")
	if w.Result(session, turn); len(w.paid()) != 1 {
		t.Errorf("%v was paid", w.paid())
	}
}

func TestEditedArgumentsMustFitTheTool(t *testing.T) {
	for name, prompt := range map[string]string{"own": refundA1, "child's": `delegate {"prompt":"refund {\"order\":\"A1\",\"cents\":900}"}`} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "")
			session, turn, approval := w.park(north, prompt)
			b := w.as(clerk)
			if forms := b.get("").all(`action="([^"]*)/approve"`); !slices.Equal(forms, []string{at(session, "")}) {
				t.Errorf("the inbox approves in %v", forms)
			}
			for args, why := range map[string]string{
				"": "not JSON", "{\r\n\"order\": A1}": "at line 2", "[]": "want object",
				`{"order":"A1","cents":"5"}`: "/cents", `{"order":"A1"}`: "missing property", `{"order":"A1","cents":5,"cent":1}`: "cent&#39; not allowed",
			} {
				b.post(session, "approve", approval, "args", args).is(422, `data-field="args"`, why)
			}
			b.post(session, "approve", approval, "args", `{"order":"A1","cents":5}`).is(200, "with your arguments")
			if w.Result(session, turn); !slices.Equal(w.paid(), []refund{{"A1", 5}}) {
				t.Errorf("%v was paid", w.paid())
			}
			b.get(at(session, "")).is(200, "clerk approved the call, with edited arguments.")
		})
	}
}

func TestAChildsRequestIsDecidedInItsParent(t *testing.T) {
	w := newWorld(t, "")
	parent, _, _ := w.park(north, `delegate {"prompt":"refund {\"order\":\"A1\",\"cents\":900}"}`)
	b := w.as(clerk)
	b.get(b.get(at(parent, "")).link("child session →")).is(200, "its parent").lacks("/approve")
}

func TestAnUnknownOutcomeWarnsOfARepeatUntilItIsResolved(t *testing.T) {
	w := newWorld(t, "")
	session, call := w.loseRefund(north)
	w.Prompt(session, refundA1)
	w.Pending(session)
	b := w.as(clerk)
	b.get("").is(200, "Did <code>refund</code> happen?", "This may repeat an earlier call.")
	b.get(at(session, "")).is(200, "Host died", "outcome unknown")

	b.post(session, "resolve", call).is(422, `data-field="finding"`)
	b.post(session, "resolve", call, "finding", "notHappened", "result", "paid").is(422, `data-field="result"`)
	b.post(session, "resolve", call, "finding", "happened", "result", "refund 881").is(200, "Recorded")
	w.as(manager).post(session, "resolve", call, "finding", "happened").is(409, "clerk found that refund happened: refund 881")
	w.as(manager).post(session, "resolve", call, "finding", "notHappened").is(409, "clerk found that refund happened")
	b.get(at(session, "")).is(200, "found to have happened").lacks("happen?")
}

func TestAQuestionTakesOneAnswer(t *testing.T) {
	w := newWorld(t, "")
	session, turn, prompt := w.park(north, `ask_user {"question":"Which?","options":["Blue","Off\nwhite"]}`)
	b := w.as(clerk)
	b.post(session, "answer", prompt, "option-0", "7").is(422, `data-field="text-0"`)
	b.post(session, "answer", prompt, "option-0", "1", "text-0", "if in stock").is(200, "Answered.")
	b.post(session, "answer", prompt, "option-0", "1", "text-0", "if in stock").is(409, "clerk answered")
	w.as(manager).post(session, "decline", prompt).is(409, "clerk answered")
	if w.Result(session, turn); w.Calls(session)[0].Text != "Off\nwhite (if in stock)" {
		t.Errorf("the model read %q", w.Calls(session)[0].Text)
	}
}

func TestARetryAndAForkEachHappenOnce(t *testing.T) {
	w := newWorld(t, "")
	session, turn := w.chat(north, "fail")
	b := w.as(clerk)
	b.post(session, "retry", turn).is(200, "A new turn")
	b.post(session, "retry", turn).is(200, "it counts once")
	w.as(manager).post(session, "retry", turn).is(409, "has been retried")

	forks := map[string]bool{}
	for _, key := range []string{"one page", "one page", "another page"} {
		forks[b.post(session, "fork", turn, "key", key).is(200).link("Session")] = true
	}
	if count, _ := w.Count(t.Context(), host.Query{Labels: north}); count != 3 || len(forks) != 2 {
		t.Errorf("there are %d sessions, with the forks %v", count, forks)
	}
}
