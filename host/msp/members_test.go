package msp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"testing"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
)

func (o object) with(more object) object {
	merged := maps.Clone(o)
	maps.Copy(merged, more)
	return merged
}

func stepping(step host.StepFunc) option {
	return func(cfg *host.Config, _ *msp.Options) { cfg.NewRunner = step.New }
}

// lastAnswer returns the text of the latest item that the peer has seen end.
func (p *peer) lastAnswer() string {
	items := p.seen("item/completed")
	return items[len(items)-1].text("item.text")
}

func decision(request object, choice string) object {
	return object{"sessionId": request["sessionId"], "approvalId": request["approvalId"], "requirementId": request["currentRequirementId"], "choiceId": choice}
}

func TestAPermissionProfileIsRefusedAndNothingIsOpened(t *testing.T) {
	profile := object{"permissionProfile": "read-only"}
	onSite(t, func(s *site, p *peer) {
		p.refused("permission_profile_unknown", "session/start", profile)
		p.refused("invalidParams", "session/start", object{"permissionProfile": nil})
		id := p.start()
		s.stop()
		p = newSite(s.T, s.dir).dial().greet(nil)
		p.refused("permission_profile_unknown", "session/resume", profile.with(object{"sessionId": id}))
		p.equal("the sessions", texts(p.call("session/list", nil).list("sessions"), "status"), "[notLoaded]")
	})
	onSite(t, func(_ *site, p *peer) {
		p.refused("permission_profile_ephemeral_fixed", "session/start", profile)
	}, ephemeral(1<<20))
}

func TestThePromptModelEffortAndWorkspaceReachTheRunner(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.call("session/start", object{"workspaceRoot": "/one", "modelId": "small", "config": object{"developerPrompt": " Be brief. "}}).text("session.sessionId")
		session := object{"sessionId": id}
		next := func(extra object, want string) {
			t.Helper()
			p.call("turn/start", prompt(id, "go").with(extra))
			p.equal("the step", p.lastAnswer(), want)
		}
		p.call("session/setReasoningEffort", session.with(object{"reasoningEffort": "high"}))
		p.call("session/resume", session.with(object{"modelId": " "}))
		next(nil, "Be brief.|small|high|/one")

		p.call("session/setReasoningEffort", session.with(object{"reasoningEffort": nil}))
		p.equal("the cleared effort", p.seen("session/reasoningEffortChanged")[1]["reasoningEffort"], nil)
		p.call("session/resume", session.with(object{"modelId": "large", "config": object{"developerPrompt": nil}}))
		next(object{"workspaceRoots": []string{"/two", "/three"}}, "|large||/two")
		next(nil, "|large||/two")

		p.refused("invalidParams", "session/setReasoningEffort", session)
		p.refused("invalidParams", "session/resume", session.with(object{"modelId": nil}))
		p.refused("invalidParams", "session/resume", session.with(object{"config": object{"developerPrompt": 7}}))
		for _, bad := range []object{{"workspaceRoots": nil}, {"workspaceRoots": []string{}}, {"workspaceRoots": []string{"/a", "b"}}, {"workspaceRoots": []string{"/a"}, "ifBusy": "steer"}} {
			p.refused("invalidParams", "turn/start", prompt(id, "go").with(bad))
		}
	}, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		return host.Reply{Answer: fmt.Sprintf("%s|%s|%s|%s", *step.Settings.Prompt, step.Model, step.Effort, step.Workspace)}, nil
	}))
}

func TestContextUsageIsSentPagedAndInSnapshots(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		p.turns(id, "799", "800", "1000")
		usage := p.seen("session/contextUsage")
		p.equal("the usage", []any{texts(usage, "usedTokens"), texts(usage, "pressure"), usage[0]["windowTokens"]}, "[[799 800 1000] [normal warning blocked] 1000]")
		p.equal("the pages", p.pages(id, "forward", nil, 3), logged(p.all()))
		snapshot := p.call("session/resume", object{"sessionId": id, "history": "snapshot"})
		p.equal("the snapshot", snapshot.at("history.snapshot.state.contextUsage.usedTokens"), 1000)
	}, stepping(func(_ context.Context, step *host.Step) (host.Reply, error) {
		used, err := strconv.ParseInt(step.Input[0].Text, 10, 64)
		return host.Reply{Answer: "ok", Context: &event.ContextUsage{Used: used, Window: 1000}}, err
	}))
}

func TestADecisionCanNameWhoMadeItAndEditTheArguments(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		p.turns(p.start(), "call")
		decide := decision(p.seen("approval/request")[0], "allow_once").with(object{"commandId": host.NewID(), "decidedBy": "the night shift"})
		p.refused("invalidParams", "approval/decide", decide.with(object{"editedArgs": []int{1}}))
		ack := p.call("approval/decide", decide.with(object{"editedArgs": json.RawMessage(`{"a":1,"n":9007199254740995}`)}))
		p.equal("a retry in another key order", p.call("approval/decide", decide.with(object{"editedArgs": json.RawMessage(`{"n":9007199254740995,"a":1}`)})), ack)
		const edited = `{"a":1,"n":9007199254740995}`
		resolved := p.seen("approval/resolved")[0]
		p.equal("the resolution", []any{resolved["decidedBy"], resolved["editedRawArgs"]}, []any{"the night shift", edited})
		p.equal("the call that ran", p.seen("item/completed")[1].at("item.args"), edited)
	})
}

func TestOnlyAnInterruptCanRetractAndTheRefusalIsRecorded(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		p.turns(id, "hang")
		cancel := object{"sessionId": id, "commandId": host.NewID()}
		p.refused("not_paired_interrupt", "turn/cancel", cancel.with(object{"retract": true}))
		p.refused("command_id_conflict", "turn/cancel", cancel)
	})
}

func TestModelsListTheirEffortsAndNoneByDefault(t *testing.T) {
	for want, efforts := range map[string][]event.Effort{"[]": nil, "[low high]": {"low", "high"}} {
		onSite(t, func(_ *site, p *peer) {
			p.equal("variants", p.call("model/list", nil).at("models.0.variants"), want)
		}, func(_ *host.Config, opts *msp.Options) {
			opts.Models = func(context.Context) msp.Catalog { return msp.Catalog{Models: []string{"small"}, Efforts: efforts} }
		})
	}
}

func TestAPageKeepsToMaxBytesAndHasAtLeastOneEvent(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		p.turns(id, "one", "two")
		for maxBytes, want := range map[int]int{1: 1, 1500: 2, 1 << 20: 10} {
			p.equal("events", len(p.call("view/page", object{"sessionId": id, "limit": 100, "maxBytes": maxBytes}).list("events")), want)
		}
	})
}

func TestCustomEventsAreLeftOutOfStreamsAndPages(t *testing.T) {
	onSite(t, func(s *site, p *peer) {
		id := p.start()
		record := func() {
			_, err := s.host.Submit(s.Context(), uuid.MustParse(id), host.NewID(), host.EventType[int]{Name: "rating"}.With(5))
			p.equal("the custom event", err, nil)
		}
		record()
		p.turns(id, "one")
		record()
		live := logged(p.all())
		p.equal("events", len(live), 5)
		for _, direction := range []string{"forward", "backward"} {
			p.equal(direction, p.pages(id, direction, nil, 1), live)
		}
	})
}

// delegating has a child do the work, and the child calls a tool that needs an approval.
func delegating(ctx context.Context, binding host.Binding) (host.Runner, error) {
	if len(binding.Roles) > 0 {
		return scripted(ctx, binding)
	}
	return host.StepFunc(func(_ context.Context, step *host.Step) (host.Reply, error) {
		if step.Number > 1 {
			return host.Reply{Answer: "done"}, nil
		}
		return host.Reply{Calls: []event.Call{{Tool: "delegate", Child: "worker", Gate: event.Exempt, Args: `{"prompt":"call"}`}}}, nil
	}), nil
}

func TestAChildsApprovalIsAskedAndDecidedOnItsParent(t *testing.T) {
	onSite(t, func(_ *site, p *peer) {
		id := p.start()
		p.turns(id, "go")
		request, child := p.seen("approval/request")[0], p.seen("session/started")[1]
		p.equal("the request", []any{request["sessionId"], request["toolName"], request.at("subagentOrigin.childSessionId")}, []any{id, "write", child.at("session.sessionId")})
		p.call("approval/decide", decision(request, "abort"))
		p.equal("the parent's answer", p.lastAnswer(), "done")
	}, func(cfg *host.Config, _ *msp.Options) { cfg.NewRunner = delegating })
}
