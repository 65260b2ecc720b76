package chat

import (
	"strings"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

const (
	basePrompt = "You are a capable assistant. Use the tools you are offered when they help. " +
		"The user may refuse a tool call; if so, do not repeat it."
	markdownPrompt = "Format your final answer as Markdown."
	rawValuePrompt = "Your final answer is read by a program. Give the raw value alone, with no formatting, code fence or commentary."
	finishPrompt   = "End every turn by calling the finish tool, by itself, with your final answer as its value. A plain message does not end the turn."

	finishCorrection = "The turn is not over. Call the finish tool with your final answer as its value."

	summarizerPrompt = "You summarise a conversation, so that an assistant can carry on from the summary alone."
	summaryRequest   = "Summarise the conversation so far. Keep the user's goals and constraints, what was decided, what was done and found, " +
		"exact names, paths and values, and what is left to do. Reply with the summary only."
)

// systemPrompt says nothing of the dialect, which this runner does not interpret.
func systemPrompt(step *host.Step) string {
	if step.Summarize {
		return summarizerPrompt
	}
	layers := []string{basePrompt}
	if prompt := step.Settings.Prompt; prompt != nil && *prompt != "" {
		layers = append(layers, *prompt)
	}
	if format := step.Pins.Rlm().FinalAnswerFormat; format != nil {
		switch format.Kind {
		case fold.Markdown:
			layers = append(layers, markdownPrompt)
		case fold.RawFinalValue:
			layers = append(layers, rawValuePrompt)
		case fold.CustomFormat:
			layers = append(layers, "Present your final answer as follows.\n"+format.Guidance)
		}
	}
	if requiredFinish(step) != nil {
		layers = append(layers, finishPrompt)
	}
	return strings.Join(layers, "\n\n")
}
