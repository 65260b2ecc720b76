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
func systemPrompt(step *host.Step, rlm fold.RlmSessionConfig, agentInstructions string, toolInstructions []string) string {
	layers := []string{basePrompt, agentInstructions}
	if step.Settings.Prompt != nil {
		layers = append(layers, *step.Settings.Prompt)
	}
	layers = append(layers, toolInstructions...)
	if format := rlm.FinalAnswerFormat; format != nil {
		switch format.Kind {
		case fold.Markdown:
			layers = append(layers, markdownPrompt)
		case fold.RawFinalValue:
			layers = append(layers, rawValuePrompt)
		case fold.CustomFormat:
			layers = append(layers, "Present your final answer as follows.\n"+format.Guidance)
		}
	}
	if requiredFinish(rlm) != nil {
		layers = append(layers, finishPrompt)
	}
	layers = slices.DeleteFunc(layers, func(layer string) bool { return layer == "" })
	return strings.Join(layers, "\n\n")
}
