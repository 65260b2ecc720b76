package agent_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/secret"
)

type stepID struct {
	turn host.ID
	step int
}

// recording returns an agent that calls a tool once in each turn, and notes in sent the last request of each step.
// Its model refuses images, and has a window that cuts the tool's result short.
func recording(sent map[stepID]agent.Request, instructions string) agent.Agent {
	model := func(c agenttest.Conversation) agenttest.Reply {
		switch {
		case hasImages(c):
			return agenttest.Fail(agent.ImagesRefused, "text only")
		case c.Replies == 0 && !c.Summary:
			return agenttest.Call("fetch", `{}`)
		}
		return signed("done")
	}
	return agent.Agent{
		Model: agenttest.Model(model), Instructions: instructions, ContextWindow: 50_000, Effort: "low",
		Tools: []agent.Tool{constant("fetch", words(40_000), agent.ReadOnly)},
		AroundModel: changing(func(call *agent.ModelCall) {
			if !call.Summary {
				sent[stepID{call.Turn, call.Step}] = call.Request
			}
		}),
	}
}

// rebuildsAll fails unless a view gives back each request that was sent.
func rebuildsAll(t *testing.T, view *host.View, sent map[stepID]agent.Request) {
	t.Helper()
	for id, want := range sent {
		got := must(view.Request(t.Context(), id.turn, id.step))
		rebuilt := agent.Request{Session: want.Session, Model: got.Rendering.Model, System: got.System, Messages: got.Messages, Tools: got.Tools, Effort: got.Effort}
		equal(t, asJSON(rebuilt), asJSON(want))
	}
}

func TestEveryRequestIsRebuiltFromTheStoreAlone(t *testing.T) {
	ctx, store, sent := t.Context(), must(disk.New(t.TempDir(), disk.Options{})), map[stepID]agent.Request{}
	deploy := func(instructions string) *host.Host {
		h := must(host.New(host.Config{Store: store, NewRunner: recording(sent, instructions).New, Approval: host.Policy{Mode: event.AllowAll}}))
		t.Cleanup(func() { _ = h.Close(context.Background()) })
		return h
	}
	run := func(w *world, input host.Input) host.ID { return w.end(w.do(host.StartTurn{Input: input})).Turn }

	h := deploy("Be brief.")
	w := &world{Session: must(h.Start(ctx, host.StartOptions{})), t: t}
	early := run(w, picture)
	for range 6 { // enough for a compaction inside a turn
		w.completes("more")
	}
	equal(t, len(w.items(event.Compaction)), 1)
	equal(t, h.Close(ctx), nil)

	h = deploy("Be <thorough>.")
	w.Session = must(h.Resume(ctx, w.ID(), host.OpenOptions{}))
	w.completes("after a deploy")
	w.compact()
	late := run(w, host.Input{Text: "after a compaction"})
	last := run(w, host.Input{Text: "the last"})
	equal(t, w.Close(ctx), nil)
	equal(t, len(sent), 21) // two for each turn, and the model starts again after the summary
	rebuildsAll(t, must(h.View(ctx, w.ID())), sent)
	fork := &world{Session: must(h.Fork(ctx, w.ID(), host.ForkOptions{})), t: t}
	fork.completes("in the fork")
	rebuildsAll(t, must(fork.View(ctx)), sent)

	must(h.Prune(ctx, w.ID(), host.PruneOptions{KeepTurns: 1}))
	pruned := must(h.View(ctx, w.ID()))
	rebuildsAll(t, pruned, map[stepID]agent.Request{{last, 1}: sent[stepID{last, 1}], {}: sent[stepID{last, 2}]})
	for _, turn := range []host.ID{early, late} {
		_, err := pruned.Request(ctx, turn, 1)
		equal(t, errors.As(err, new(*host.TruncatedError)), true)
	}
	_, err := pruned.Request(ctx, last, 3)
	equal(t, errors.As(err, new(*host.RequestNotFoundError)), true)
}

func TestASessionLogsItsToolsOnceAndTheRecordTakesNoCommit(t *testing.T) {
	const steps = 30
	// measure returns the bytes of the events of a turn.
	measure := func(toolCount int) int {
		a := agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
			if c.Replies < steps-1 {
				return agenttest.Call("tool0", fmt.Sprintf(`{"n":%d}`, c.Replies))
			}
			return agenttest.Say("done")
		}), AroundModel: changing(func(call *agent.ModelCall) { call.System += fmt.Sprint("Step ", call.Step) })}
		for i := range toolCount {
			tool := constant(fmt.Sprint("tool", i), "ok")
			tool.Description = strings.Repeat(host.NewID().String(), 10)
			a.Tools = append(a.Tools, tool)
		}
		w := open(t, a)
		w.completes("go")
		var encoder event.Encoder
		recordOnly := map[event.Seq]bool{}
		for record, err := range must(w.View(t.Context())).Records(t.Context(), 1) {
			encoder.Add(must(record, err).Event)
			kind := record.Event.Kind().String()
			isRecord := kind == "model.called" || kind == "request.changed" || kind == "input.read"
			recordOnly[record.Commit] = isRecord && (record.Seq == record.Commit || recordOnly[record.Commit])
		}
		for commit, isNeedless := range recordOnly {
			if isNeedless {
				t.Errorf("commit %d holds only the record", commit)
			}
		}
		equal(t, len(all[*event.ModelCalled](w)), steps)
		return len(encoder.Payload())
	}
	few := measure(1)
	many := measure(200)
	if oneCopy := 200 * 360; many-few > oneCopy/2 {
		t.Errorf("200 tools of %d bytes in all added %d bytes to %d steps", oneCopy, many-few, steps)
	}
}

func TestAStepsTimesAreLoggedAlsoIfItIsSteeredOrCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := modelFunc{info: agent.ModelInfo{Name: "slow"}}
		model.generate = func(ctx context.Context, _ *agent.Request, stream agent.Stream) (agent.Response, error) {
			time.Sleep(3 * time.Second)
			stream.Progress()
			<-ctx.Done()
			return agent.Response{}, ctx.Err()
		}
		const key = "made-up-Zq8-api-key"
		w := open(t, agent.Agent{Model: model, Instructions: "Use " + key, Secrets: secret.Values(key)})
		began, turn := event.At(time.Now()), w.begin("go")
		time.Sleep(time.Second)
		w.do(host.Steer{Turn: turn, Input: host.Input{Text: "hurry"}})
		equal(t, must(must(w.View(t.Context())).Request(t.Context(), turn, 1)).FirstToken, 0)
		time.Sleep(time.Minute)
		w.do(host.Cancel{Turn: turn})

		request := must(must(w.View(t.Context())).Request(t.Context(), turn, 1))
		equal(t, []event.Time{request.Began, request.FirstToken}, []event.Time{began, began + 3000})
		equal(t, request.Messages, []event.Message{{Role: event.User, Text: "go"}})
		contains(t, request.System, "Use [redacted]")
	})
}

func TestARequestIsRebuiltWithTheTurnsThatWereLaterReplaced(t *testing.T) {
	sent := map[stepID]agent.Request{}
	w := open(t, recording(sent, ""))
	w.completes("one")
	turn := w.end(w.begin("two")).Turn
	for _, prompt := range []string{"two, reworded", "two, once more"} {
		replacement := must(must(w.View(t.Context())).Replacement(t.Context(), turn))
		turn = w.end(w.do(host.StartTurn{Input: host.Input{Text: prompt}, Replaces: replacement})).Turn
	}
	lacks(t, asJSON(w.lastRequest()), "reworded")
	rebuildsAll(t, must(w.View(t.Context())), sent)
}
