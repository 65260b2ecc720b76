package agui

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// interrupt is an approval or a question, as a client is given it.
type interrupt struct {
	ID             host.ID           `json:"id"`
	Reason         string            `json:"reason"`
	Message        string            `json:"message"`
	ToolCallID     host.ID           `json:"toolCallId"`
	ResponseSchema schema            `json:"responseSchema"`
	ExpiresAt      string            `json:"expiresAt,omitzero"`
	Metadata       interruptMetadata `json:"metadata"`

	turn      host.ID
	questions []event.Question // none for an approval
}

// interruptMetadata is the call that waits. If it is a child's, the client has seen only the call that made the child.
type interruptMetadata struct {
	Tool      string `json:"toolName"`
	Arguments string `json:"arguments"`
	// Warning says that the call may repeat the effect of an earlier one.
	Warning string `json:"warning,omitzero"`
}

// schema is as much of JSON Schema as an answer needs.
type schema struct {
	Type        string            `json:"type"`
	Description string            `json:"description,omitzero"`
	Properties  map[string]schema `json:"properties,omitzero"`
	Required    []string          `json:"required,omitzero"`
	Items       *schema           `json:"items,omitzero"`
	Enum        []string          `json:"enum,omitzero"`
	Examples    []string          `json:"examples,omitzero"`
}

// interruptOf returns the interrupt that a fact opens, or nil.
func interruptOf(fact event.Event) *interrupt {
	switch request := fact.(type) {
	case *event.ApprovalRequested:
		answer := schema{Type: "object", Required: []string{"approved"}, Properties: map[string]schema{
			"approved": {Type: "boolean"},
			"reason":   {Type: "string", Description: "Why not, for the model"},
		}}
		if !request.Repeat {
			answer.Properties["editedArgs"] = schema{Type: "object", Description: "Replaces all of the call's arguments"}
		}
		asked := &interrupt{
			ID: request.Approval, Reason: "tool_call", Message: fmt.Sprintf("Allow the call to %s?", request.Call.Tool),
			ToolCallID: request.Item, ResponseSchema: answer, Metadata: metadataOf(request.Call), turn: request.Turn,
			ExpiresAt: timeText(request.Due),
		}
		if request.Warning != nil {
			asked.Metadata.Warning = request.Warning.Text
			asked.Message = request.Warning.Text + "\n\n" + asked.Message
		}
		return asked
	case *event.PromptRequested:
		asked := &interrupt{
			ID: request.Prompt, Reason: "input_required", ToolCallID: request.Item, Metadata: metadataOf(request.Call), ExpiresAt: timeText(request.Due),
			ResponseSchema: schema{Type: "object", Properties: map[string]schema{}}, turn: request.Turn, questions: request.Call.Questions,
		}
		var texts []string
		for _, question := range asked.questions {
			name := asked.answerName(question)
			asked.ResponseSchema.Properties[name] = answerSchema(question)
			asked.ResponseSchema.Required = append(asked.ResponseSchema.Required, name)
			texts = append(texts, question.Text)
		}
		asked.Message = strings.Join(texts, "\n")
		return asked
	}
	return nil
}

// settlementOf returns the interrupt that a fact settles and the command that did so, or zeros.
func settlementOf(fact event.Event) (settled, by host.ID) {
	switch fact := fact.(type) {
	case *event.ApprovalResolved:
		return fact.Approval, fact.Command
	case *event.PromptSettled:
		return fact.Prompt, fact.Command
	}
	return host.ID{}, host.ID{}
}

func metadataOf(call event.Call) interruptMetadata {
	return interruptMetadata{Tool: call.Tool, Arguments: string(call.Args)}
}

func (i *interrupt) isApproval() bool { return len(i.questions) == 0 }

// answerName returns the member of a payload that answers a question.
func (i *interrupt) answerName(question event.Question) string {
	if len(i.questions) == 1 {
		return "answer"
	}
	return question.ID
}

// answerSchema gives a single choice's options as examples, since free text is an answer too.
func answerSchema(question event.Question) schema {
	if question.Multiple {
		return schema{Type: "array", Description: question.Text, Items: &schema{Type: "string", Enum: question.Options}}
	}
	return schema{Type: "string", Description: question.Text, Examples: question.Options}
}

// resumeEntry is a client's answer to an interrupt.
type resumeEntry struct {
	InterruptID string          `json:"interruptId"`
	Status      string          `json:"status"`
	Payload     json.RawMessage `json:"payload"`
}

// The statuses of a resumeEntry.
const (
	statusResolved  = "resolved"
	statusCancelled = "cancelled"
)

// command returns the command that settles the interrupt as entry says. approver is logged with a decision.
func (i *interrupt) command(entry resumeEntry, approver string) (host.Command, error) {
	switch {
	case entry.Status != statusResolved && entry.Status != statusCancelled:
		return nil, badRequest(`a resume entry's status must be "resolved" or "cancelled"`)
	case entry.Status == statusCancelled && i.isApproval():
		return host.DecideApproval{Approval: i.ID, Choice: host.Abort, By: approver}, nil
	case entry.Status == statusCancelled:
		return host.CancelPrompt{Prompt: i.ID}, nil
	case i.isApproval():
		return i.decision(entry.Payload, approver)
	}
	return i.answers(entry.Payload)
}

func (i *interrupt) decision(payload json.RawMessage, approver string) (host.Command, error) {
	var answer struct {
		Approved   *bool            `json:"approved"`
		EditedArgs *json.RawMessage `json:"editedArgs"`
		Reason     string           `json:"reason"`
	}
	err := json.Unmarshal(payload, &answer)
	if err != nil || answer.Approved == nil {
		return nil, badRequest(`an approval's payload must be {"approved": true or false}, and may have an object "editedArgs" or a string "reason"`)
	}
	if !*answer.Approved {
		return host.DecideApproval{Approval: i.ID, Choice: host.Abort, Feedback: answer.Reason, By: approver}, nil
	}
	decision := host.DecideApproval{Approval: i.ID, Choice: host.AllowOnce, By: approver}
	if answer.EditedArgs != nil {
		decision.Args = host.JSON(*answer.EditedArgs)
	}
	return decision, nil
}

// answers reads an object of answers by name. The answer to a lone question may also stand by itself.
func (i *interrupt) answers(payload json.RawMessage) (host.Command, error) {
	var byName map[string]json.RawMessage
	if err := json.Unmarshal(payload, &byName); err != nil {
		byName = map[string]json.RawMessage{"answer": payload}
	}
	command := host.AnswerPrompt{Prompt: i.ID}
	for _, question := range i.questions {
		name := i.answerName(question)
		answer, ok := parseAnswer(question, byName[name])
		if !ok {
			return nil, badRequest("the payload needs %q: a string, or for a multiple choice a list of its options", name)
		}
		command.Answers = append(command.Answers, answer)
	}
	return command, nil
}

func parseAnswer(question event.Question, value json.RawMessage) (answer host.Answer, ok bool) {
	answer.Question = question.ID
	var text string
	if err := json.Unmarshal(value, &text); err != nil {
		err = json.Unmarshal(value, &answer.Labels)
		return answer, err == nil
	}
	switch {
	case !slices.Contains(question.Options, text):
		answer.Text = text
	case question.Multiple:
		answer.Labels = []string{text}
	default:
		answer.Label = text
	}
	return answer, text != ""
}
