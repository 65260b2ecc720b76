package msp

import (
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// commandResult has the members of every command's answer.
type commandResult struct {
	Command string        `json:"commandId"`
	Status  event.Outcome `json:"status"`
}

func (*commandTarget) result(base commandResult, _ host.Ack) any { return base }

// turnCommand is embedded by the parameters of a command whose answer names a turn.
type turnCommand struct{ commandTarget }

type turnResult struct {
	commandResult
	Turn host.ID `json:"turnId"`
}

func (*turnCommand) result(base commandResult, ack host.Ack) any {
	return turnResult{base, ack.Subject}
}

type turnStartParams struct {
	commandTarget
	Input     inputParts      `json:"input"`
	Display   string          `json:"displayText"`
	IfBusy    *string         `json:"ifBusy"`
	Effort    event.Effort    `json:"reasoningEffort"`
	UserShell json.RawMessage `json:"userShell"`
	Roots     workspaceRoots  `json:"workspaceRoots"`
}

var ifBusyChoices = map[string]fold.IfBusy{"queue": fold.IfBusyQueue, "steer": fold.IfBusySteer, "replace": fold.IfBusyReplace}

func (p *turnStartParams) command(*conn) (host.Command, error) {
	if p.UserShell != nil {
		return nil, newError(kindCapabilityRequired, "this host runs no shell commands").with(errorData{Capability: "userShell"})
	}
	choice, known := ifBusyChoices[valueOr(p.IfBusy, "queue")]
	if !known {
		return nil, invalidParams("params.ifBusy must be queue, steer or replace")
	}
	workspace, err := p.Roots.primary()
	if err != nil {
		return nil, err
	}
	if p.Roots.stated && (workspace == "" || choice == fold.IfBusySteer) {
		return nil, invalidParams("params.workspaceRoots must name a directory, and cannot come with ifBusy steer")
	}
	input, err := p.Input.join()
	input.Display = p.Display
	return host.StartTurn{Input: input, IfBusy: choice, Effort: p.Effort, Workspace: workspace}, err
}

func (*turnStartParams) result(base commandResult, ack host.Ack) any {
	return struct {
		turnResult
		Disposition event.Outcome `json:"disposition"`
		Started     bool          `json:"startedNewTurn"`
	}{turnResult{base, ack.Subject}, ack.Outcome, ack.Outcome == event.Started}
}

type steerParams struct {
	turnCommand
	Turn  wireID     `json:"expectedTurnId"`
	Input inputParts `json:"input"`
}

func (p *steerParams) command(*conn) (host.Command, error) {
	input, err := p.Input.join()
	return host.Steer{Turn: p.Turn.ID, Input: input}, err
}

type interruptParams struct {
	turnCommand
	Turn    wireID `json:"turnId"`
	Retract bool   `json:"retract"`
}

func (p *interruptParams) command(*conn) (host.Command, error) {
	return host.Interrupt{Turn: p.Turn.ID, Retract: p.Retract}, nil
}

type cancelParams struct{ interruptParams }

func (p *cancelParams) command(*conn) (host.Command, error) {
	return host.Cancel{Turn: p.Turn.ID, Retract: p.Retract}, nil
}

type unqueueParams struct {
	turnCommand
	Turn wireID `json:"turnId"`
}

func (p *unqueueParams) command(*conn) (host.Command, error) {
	return host.Unqueue{Turn: p.Turn.ID}, nil
}

type compactParams struct {
	commandTarget
	Turn wireID `json:"turnId"`
}

func (p *compactParams) command(*conn) (host.Command, error) {
	return host.Compact{Turn: p.Turn.ID}, nil
}

func (*compactParams) result(base commandResult, ack host.Ack) any {
	if ack.Outcome != event.Noop {
		return base
	}
	return struct {
		commandResult
		Reason string `json:"reason"`
	}{commandResult{base.Command, event.Noop}, "no_compactable_history"}
}

type renameParams struct {
	commandTarget
	Name string `json:"name"`
}

func (p *renameParams) command(*conn) (host.Command, error) { return host.Rename{Name: p.Name}, nil }

func (*renameParams) result(base commandResult, ack host.Ack) any {
	return struct {
		commandResult
		Name string `json:"name"`
	}{base, ack.Name}
}

type setModelParams struct {
	commandTarget
	Model struct {
		ID       string `json:"modelId"`
		Provider string `json:"providerId"`
	} `json:"model"`
}

func (p *setModelParams) command(*conn) (host.Command, error) {
	return host.SetModel{Model: p.Model.ID, Provider: p.Model.Provider}, nil
}

type setEffortParams struct {
	commandTarget
	Effort optional[event.Effort] `json:"reasoningEffort"`
}

func (p *setEffortParams) command(*conn) (host.Command, error) {
	if p.Effort.value == "" && !p.Effort.null {
		return nil, invalidParams("params.reasoningEffort must name an effort, or be null to clear it")
	}
	return host.SetEffort{Effort: p.Effort.value}, nil
}

type setModeParams struct {
	commandTarget
	Mode event.Mode `json:"mode"`
}

func (p *setModeParams) command(c *conn) (host.Command, error) {
	return host.SetApprovalMode{Mode: p.Mode, Client: c.profile.client.Name}, nil
}

func (*setModeParams) result(base commandResult, ack host.Ack) any {
	outcome := "completed"
	if ack.Outcome == event.Noop {
		outcome = "noop"
	}
	return struct {
		commandResult
		Outcome string   `json:"applyOutcome"`
		Mode    wireMode `json:"effectiveMode"`
	}{base, outcome, modeOf(ack.Mode)}
}

type setRlmParams struct {
	commandTarget
	Config json.RawMessage `json:"config"`
}

func (p *setRlmParams) command(*conn) (host.Command, error) {
	plugins, err := rlmOptions("config", p.Config)
	return host.SetFactsIfUnset{Plugins: plugins}, err
}

func (*setRlmParams) result(base commandResult, ack host.Ack) any {
	return struct {
		commandResult
		Config host.RlmSessionConfig `json:"rlmConfig"`
	}{base, ack.Pins.Rlm()}
}

// objectMembers returns the undecoded members of the parameter with the given name, which must be an object.
func objectMembers(name string, object json.RawMessage) (map[string]json.RawMessage, error) {
	var values map[string]json.RawMessage
	if json.Unmarshal(object, &values) != nil || values == nil {
		return nil, invalidParams("params.%s must be an object", name)
	}
	return values, nil
}

func rlmOptions(name string, object json.RawMessage) (host.PluginOptions, error) {
	values, err := objectMembers(name, object)
	facts := fold.Facts{}
	for fact, value := range values {
		facts[fact] = event.JSON(value)
	}
	return host.PluginOptions{fold.RlmPluginID: facts}, err
}

type decideParams struct {
	commandTarget
	Approval    wireID      `json:"approvalId"`
	Choice      fold.Choice `json:"choiceId"`
	Feedback    string      `json:"feedback"`
	Requirement struct {
		Approval wireID `json:"approvalId"`
		Index    int    `json:"sourceIndex"`
	} `json:"requirementId"`

	// These are Refold's own.
	By   string          `json:"decidedBy"`
	Args json.RawMessage `json:"editedArgs"`
}

func (p *decideParams) command(*conn) (host.Command, error) {
	requirement := fold.Requirement{Approval: p.Requirement.Approval.ID, Index: p.Requirement.Index}
	decision := host.DecideApproval{Approval: p.Approval.ID, Choice: p.Choice, Feedback: p.Feedback, Requirement: requirement, By: p.By}
	if string(p.Args) != "null" {
		decision.Args = event.JSON(p.Args)
	}
	return decision, p.Requirement.Approval.require("requirementId.approvalId")
}

func (*decideParams) result(base commandResult, ack host.Ack) any {
	return struct {
		commandResult
		Approval host.ID `json:"approvalId"`
		Terminal bool    `json:"terminal"`
	}{base, ack.Subject, true}
}

// promptCommand is embedded by the parameters of a command that settles a prompt.
type promptCommand struct {
	commandTarget
	Prompt wireID `json:"userInputId"`
}

func (*promptCommand) result(base commandResult, ack host.Ack) any {
	return struct {
		commandResult
		Prompt host.ID `json:"userInputId"`
	}{base, ack.Subject}
}

type answerParams struct {
	promptCommand
	Answers []event.Answer `json:"answers"`
}

func (p *answerParams) command(*conn) (host.Command, error) {
	return host.AnswerPrompt{Prompt: p.Prompt.ID, Answers: p.Answers}, nil
}

type declineParams struct {
	promptCommand
	Reason string `json:"reason"`
}

func (p *declineParams) command(*conn) (host.Command, error) {
	return host.CancelPrompt{Prompt: p.Prompt.ID, Reason: p.Reason}, nil
}
