package agent

import (
	"slices"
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
)

// systemPrompt joins the layers of the system prompt. Nothing in it varies from
// step to step, so prompt caches hit. It says nothing of the dialect, which an agent does not interpret.
func systemPrompt(step *host.Step, agentInstructions string, tools *stepTools) string {
	layers := []string{basePrompt, agentInstructions}
	if step.Settings.Prompt != nil {
		layers = append(layers, *step.Settings.Prompt)
	}
	layers = append(layers, tools.instructions...)
	if tools.finish != nil {
		layers = append(layers, finishPrompt)
	} else {
		layers = append(layers, formatPrompt(tools.format))
	}
	layers = slices.DeleteFunc(layers, func(layer string) bool { return layer == "" })
	return strings.Join(layers, "\n\n")
}

// formatPrompt says how to present an answer in prose. It is "" if no format is pinned.
func formatPrompt(format *fold.FinalAnswerFormat) string {
	switch {
	case format == nil:
		return ""
	case format.Kind == fold.Markdown:
		return markdownPrompt
	case format.Kind == fold.RawFinalValue:
		return rawValuePrompt
	}
	return "Present your final answer as follows.\n" + format.Guidance
}
