package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const childSchema = `{"type":"object","properties":{"prompt":{"type":"string",` +
	`"description":"The task, with all that is needed to do it. Whoever does it sees nothing else of this conversation."}},"required":["prompt"]}`

// Child makes a tool that hands a task to another agent. Each call is one turn
// of a new child session, and that turn's answer is the call's result. A crash
// never makes a second child for one call.
//
// The call itself needs no approval, since it has no effect of its own. Each
// call that the child makes is gated under a mode no higher than its parent's,
// and its approvals and questions are answered in the parent.
//
// The name is recorded in the child's session, so use [Formerly] if you change it.
func Child(name, description string, child Agent, options ...Option) Tool {
	return Tool{
		ToolSpec: ToolSpec{Name: name, Description: description, Schema: json.RawMessage(childSchema)},
		Validate: validateChildArguments,
		child:    &child,
	}.With(options...)
}

func validateChildArguments(args json.RawMessage) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(args, &members); err != nil {
		return err
	}
	var prompt string
	err := json.Unmarshal(members["prompt"], &prompt)
	if err != nil || strings.TrimSpace(prompt) == "" {
		return errors.New(`"prompt" must be text that describes the task`)
	}
	return nil
}

// descendant returns the agent that is reached from a through the [Child] tools that roles name.
func (a Agent) descendant(roles []string) (Agent, error) {
	for _, role := range roles {
		tool, _ := a.tool(role)
		if tool.child == nil {
			return Agent{}, fmt.Errorf("this session was made by the child tool %q, which the agent no longer has: restore it, name it with agent.Formerly, or cancel the parent's turn", role)
		}
		child := *tool.child
		child.NoQuestions = child.NoQuestions || a.NoQuestions
		child.Logger = cmp.Or(child.Logger, a.Logger)
		child.AroundModel = slices.Concat(a.AroundModel, child.AroundModel)
		child.AroundTool = slices.Concat(a.AroundTool, child.AroundTool)
		a = child
	}
	return a, nil
}
