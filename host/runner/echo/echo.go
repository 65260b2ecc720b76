// Package echo is the offline runner: it streams the user's text back.
package echo

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// Model is the name under which the runner is listed.
const Model = "echo"

const (
	maxDeltas     = 16
	minDeltaBytes = 8
)

// New is a [host.RunnerFactory].
func New(context.Context, host.Binding) (host.Runner, error) { return host.StepFunc(respond), nil }

func respond(ctx context.Context, step *host.Step) (host.Reply, error) {
	if step.Summarize {
		messages, err := step.Context(ctx)
		step.Say(fmt.Sprintf("%d messages were exchanged.", len(messages)))
		return host.Reply{}, err
	}
	var texts []string
	for _, input := range step.Input {
		texts = append(texts, input.Text)
	}
	text := strings.Join(texts, "\n")
	// A cut can fall short by part of a character.
	size := max(minDeltaBytes, len(text)/maxDeltas+utf8.UTFMax)
	for text != "" {
		delta := event.Cut(text, size)
		step.Say(delta)
		text = text[len(delta):]
	}
	return host.Reply{}, nil
}
