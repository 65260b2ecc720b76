package acp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// permissionOptions have the host's choices as their ids.
var permissionOptions = []sdk.PermissionOption{
	{OptionId: sdk.PermissionOptionId(fold.AllowOnce), Kind: sdk.PermissionOptionKindAllowOnce, Name: "Allow"},
	{OptionId: sdk.PermissionOptionId(fold.AllowSession), Kind: sdk.PermissionOptionKindAllowAlways, Name: "Allow this tool for the session"},
	{OptionId: sdk.PermissionOptionId(fold.Abort), Kind: sdk.PermissionOptionKindRejectOnce, Name: "Reject"},
}

// repeatOptions are those for a call that may repeat an effect. They say so, since some clients show nothing else.
var repeatOptions = []sdk.PermissionOption{
	{OptionId: sdk.PermissionOptionId(fold.AllowOnce), Kind: sdk.PermissionOptionKindAllowOnce, Name: "Allow, though it may be a repeat"},
	{OptionId: sdk.PermissionOptionId(fold.AllowSession), Kind: sdk.PermissionOptionKindAllowAlways, Name: "Allow this tool for the session, repeats too"},
	{OptionId: sdk.PermissionOptionId(fold.Abort), Kind: sdk.PermissionOptionKindRejectOnce, Name: "Reject"},
}

// askUser runs a request to the user beside the follower. Its context ends when the request is settled or its turn ends.
func (s *session) askUser(request func(context.Context)) {
	s.withdrawRequest()
	ctx, withdraw := context.WithCancel(s.followContext)
	s.withdrawRequest = withdraw
	go request(ctx)
}

// failedAsClientLeft reports whether a request to the user failed with the client gone. The request then stays
// pending, and the host's close decides whether its turn ends or is left for the next host.
func (s *session) failedAsClientLeft(err error) bool {
	return err != nil && s.server.transport.ended.Err() != nil
}

// requestPermission puts an approval to the user, and submits the choice. If the client chooses
// no option, it cancels the turn, so that nothing is logged as a decision that nobody made.
func (s *session) requestPermission(ctx context.Context, approval *event.ApprovalRequested) {
	// The call is stated in full, because it may be that of a child session, which the client has not seen.
	// Its kind is hidden, since clients allow a "read" unasked and a server's own hint must not replace an approval.
	call := sdk.ToolCallUpdate{
		ToolCallId: callID(approval.Item),
		Title:      sdk.PatchSet(approval.Call.Tool),
		Kind:       sdk.PatchSet(sdk.ToolKindOther),
		RawInput:   sdk.PatchSet(rawInputOf(&approval.Call)),
	}
	if cautions := cautionsOf(approval); cautions != "" {
		call.Content = sdk.PatchSet([]sdk.ToolCallContent{sdk.ToolContent(sdk.TextBlock(cautions))})
	}
	options := permissionOptions
	if approval.Warning != nil {
		options = repeatOptions
	}
	response, err := s.server.client.RequestPermission(ctx, sdk.RequestPermissionRequest{SessionId: s.name, ToolCall: call, Options: options})
	selected := response.Outcome.Selected
	if err == nil && selected != nil {
		err = s.submit(ctx, host.DecideApproval{Approval: approval.Approval, Choice: fold.Choice(selected.OptionId)})
	}
	decided := err == nil && selected != nil
	if decided || cameTooLate(err) || s.failedAsClientLeft(err) || ctx.Err() != nil {
		return
	}
	if err != nil {
		s.server.opts.Logger.Warn("a permission request got no usable answer", "session", s.name, "cause", err)
	}
	s.cancelTurn(approval.Turn)
}

// cameTooLate reports whether a decision found its approval expired, or decided by somebody else. The turn then goes on.
func cameTooLate(err error) bool {
	mismatch, ok := errors.AsType[*fold.RequestError](err)
	return ok && mismatch.Problem == fold.ApprovalAlreadyResolved
}

// elicit puts a prompt's questions to the user. If that gives no answer, the prompt is declined and the turn goes on.
func (s *session) elicit(ctx context.Context, prompt *event.PromptRequested) {
	err := s.answerPrompt(ctx, prompt)
	// A user's own refusal stands, even if the client leaves right after it.
	declined := errors.Is(err, errDeclined)
	if err == nil || (!declined && s.failedAsClientLeft(err)) || ctx.Err() != nil {
		return
	}
	decline := host.CancelPrompt{Prompt: prompt.Prompt}
	if !declined {
		decline.Reason = fold.Clean("no answer could be taken: "+err.Error(), fold.MaxNameBytes)
	}
	_ = s.submit(ctx, decline) // it fails only if the prompt is gone
}

var errDeclined = errors.New("the user declined to answer")

func (s *session) answerPrompt(ctx context.Context, prompt *event.PromptRequested) error {
	if !s.server.clientCanAsk() {
		return errors.New("this client cannot ask its user questions")
	}
	questions := prompt.Call.Questions
	form := formOf(questions)
	form.Session = &sdk.ElicitationSessionScope{SessionId: s.name, ToolCallId: new(callID(prompt.Item))}
	response, err := s.server.client.CreateElicitation(ctx, sdk.CreateElicitationRequest{Form: form})
	if err != nil {
		return err
	}
	if response.Accept == nil {
		return errDeclined
	}
	var answers []event.Answer
	for _, question := range questions {
		answers = append(answers, answerTo(question, response.Accept.Content))
	}
	return s.submit(ctx, host.AnswerPrompt{Prompt: prompt.Prompt, Answers: answers})
}

// ownWordsField names the field beside a question's options, in which the user can write another answer.
func ownWordsField(question event.Question) string { return question.ID + "_other" }

func formOf(questions []event.Question) *sdk.CreateElicitationForm {
	schema := sdk.ElicitationSchema{Type: sdk.ElicitationSchemaTypeObject, Properties: map[string]sdk.ElicitationPropertySchema{}}
	var texts []string
	for _, question := range questions {
		texts = append(texts, question.Text)
		title := new(cmp.Or(question.Header, question.Text))
		var field sdk.ElicitationPropertySchema
		if question.Multiple && len(question.Options) > 0 {
			field.Array = &sdk.ElicitationPropertySchemaArray{Title: title, Items: sdk.MultiSelectItems{String: &sdk.MultiSelectItemsString{Enum: question.Options}}}
		} else {
			field.String = &sdk.ElicitationPropertySchemaString{Title: title, Enum: question.Options}
		}
		schema.Properties[question.ID] = field
		if len(question.Options) == 0 {
			schema.Required = append(schema.Required, question.ID)
		} else {
			schema.Properties[ownWordsField(question)] = sdk.ElicitationPropertySchema{String: &sdk.ElicitationPropertySchemaString{Title: new("Or in your own words")}}
		}
	}
	return &sdk.CreateElicitationForm{Message: strings.Join(texts, "\n"), RequestedSchema: schema}
}

// answerTo reads one question's fields. The user's own words are a note if an option was chosen too.
func answerTo(question event.Question, fields map[string]sdk.ElicitationContentValue) event.Answer {
	answer := event.Answer{Question: question.ID}
	value := fields[question.ID]
	ownWords := textOf(fields[ownWordsField(question)])
	switch {
	case value.StringArray != nil && len(*value.StringArray) > 0:
		answer.Labels = *value.StringArray
		answer.Note = ownWords
	case slices.Contains(question.Options, textOf(value)):
		answer.Label = textOf(value)
		answer.Note = ownWords
	default:
		answer.Text = cmp.Or(textOf(value), ownWords)
	}
	return answer
}

func textOf(value sdk.ElicitationContentValue) string {
	if value.String == nil {
		return ""
	}
	return string(*value.String)
}
