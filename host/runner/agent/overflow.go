package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// minSuspectHistoryBytes is the least history that is summarised on the mere suspicion of an overflow.
const minSuspectHistoryBytes = 2048

// replyToFailure decides how a step ends when its model call has failed with err.
func (c *modelCall) replyToFailure(history []event.Message, size requestSize, err error) (host.Reply, error) {
	failure, isModelError := errors.AsType[*ModelError](err)
	if !isModelError {
		return host.Reply{}, err
	}
	step, meter := c.step, c.meter
	isFirstTry := step.Compactions == 0
	// An answer that ran into the end of the window is worth one more try, after a summary has made room.
	ranOutOfRoom := failure.Class == OutputCut && isFirstTry && meter.isFilledBy(c.usage) && meter.isWorthCompacting(size)
	// Each server has its own words for an overflow, so any unexplained refusal of a request that has grown may be one.
	mayHaveOverflowed := failure.Class == Refused && isFirstTry && meter.hasGrownTo(size.total) &&
		size.history >= minSuspectHistoryBytes && summaryCouldHelp(step, size)
	// A refusal that outlasts what a failed turn has put in doubt may be about text that was once accepted. A summary can find that.
	mayBlameOldText := failure.Class == Refused && isFirstTry && hasOlderThanDoubted(history)
	switch {
	case mayHaveOverflowed, mayBlameOldText:
		c.announce("the request was refused, so it is tried once with the conversation summarised", failure)
		return host.Reply{Compact: true}, nil
	case failure.Class == Filtered:
		return host.Reply{}, &ModelError{Class: Filtered, Message: strings.TrimSuffix(failure.Message, ".") + withheldNotice}
	case failure.Class != Overflow && !ranOutOfRoom:
		return host.Reply{}, failure
	}
	meter.recordOverflow(size.total, failure.Window)
	reply, err := compactOrFail(step, meter, size, failure.Message)
	reply.Context = meter.usage()
	if reply.Compact && c.streamed {
		c.announce("the context window is full, so the conversation will be summarised", failure)
	}
	return reply, err
}

// hasOlderThanDoubted reports whether some messages are in doubt, and others come before them.
func hasOlderThanDoubted(history []event.Message) bool {
	return slices.IndexFunc(history, func(m event.Message) bool { return m.Doubted }) > 0
}

const withheldNotice = ". The messages and results that the model had yet to answer are left out from now on."

// compactOrFail ends a step whose request does not fit the window. It asks for a
// compaction if one could help. cause is what the endpoint said, if it was asked.
func compactOrFail(step *host.Step, meter *meter, size requestSize, cause string) (host.Reply, error) {
	if meter.exceedsStatedWindow(size.total-size.history) || !summaryCouldHelp(step, size) {
		return host.Reply{}, promptTooLongError(meter, size, cause)
	}
	if step.CompactionFailure != "" {
		// The prompt is not at fault, so this is no ContextOverflow, which would leave it out of later contexts.
		message := "the conversation no longer fits the model's context window, and its summary failed: " + step.CompactionFailure
		return host.Reply{}, &event.TurnError{Kind: event.ModelError, Message: message, Retryable: true}
	}
	return host.Reply{Compact: true}, nil
}

// summaryCouldHelp reports whether enough of the request is history for a summary to make it fit.
func summaryCouldHelp(step *host.Step, size requestSize) bool {
	switch {
	case size.history == 0 || step.Compactions >= fold.MaxCompactions:
		return false
	case step.Compactions > 0 && step.CompactionFailure == "":
		// The history is a summary already. Only a long one is worth shortening.
		return size.history > size.total/8
	}
	// If the prompt is nearly all of the request, a summary would lose detail and gain nothing.
	return size.prompt < size.total-size.total/32
}

func promptTooLongError(meter *meter, size requestSize, cause string) error {
	message := fmt.Sprintf("the prompt (about %d tokens), with the instructions and tools (about %d), does not fit the model's context window",
		size.prompt/bytesPerToken, (size.total-size.prompt-size.history)/bytesPerToken)
	if !meter.learned {
		message += fmt.Sprintf(" of %d tokens", meter.window)
	}
	message += ": send a shorter one, or use a model with a larger window"
	if cause != "" {
		message += "; " + cause
	}
	return &event.TurnError{Kind: event.ContextOverflow, Message: message}
}
