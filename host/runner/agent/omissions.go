package agent

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/refold/refold/eventlog/event"
)

// omissions are the parts of a request that are left out because the endpoint refuses them.
type omissions struct {
	lacking
	// context is recorded once a request succeeds without it, and then stays out of the messages so far.
	context event.ContextRefused
	// Leaving out each part of the doubted messages has one chance.
	triedDoubted, triedOwnWords bool
}

// allDoubted leaves out as much of the doubted messages as can be.
var allDoubted = event.ContextRefused{Doubted: true, OwnWords: true}

func hasDoubted(history []event.Message, hasPart func(event.Message) bool) bool {
	return slices.ContainsFunc(history, func(m event.Message) bool { return m.Doubted && hasPart(m) })
}

// lacking is what a model takes in no request.
type lacking struct {
	allTools, effort bool
	tools            []string
}

func (l lacking) leavesOut(tool string) bool { return l.allTools || slices.Contains(l.tools, tool) }

// What the user is told when a call is made again without a part.
const (
	doubtedNotice  = "the request was refused, so what an earlier turn left unanswered is left out"
	ownWordsNotice = "the request was refused, so the earlier replies or the summary that may be the cause are left out"
	imagesNotice   = "the images were refused, so they are left out"
	stateNotice    = "the request was refused, so earlier reasoning is left out"
	allToolsNotice = "the model takes no tools, so none are offered"
	toolsNotice    = "these tools are left out, because the endpoint refuses them: %s"
	effortNotice   = "the model takes no reasoning effort, so none is sent"
)

// afterFailure returns what the next attempt should leave out, and what to tell the user. The failed
// attempt left out o, and sent the given request, which was made from history. The notice is "" if nothing is left to try.
func (o omissions) afterFailure(failure *ModelError, sent *Request, history []event.Message) (next omissions, notice string) {
	sentImages := slices.ContainsFunc(sent.Messages, event.Message.HasImages)
	sentState := slices.ContainsFunc(sent.Messages, func(m event.Message) bool { return m.State != nil })
	sentBlamedTool := slices.ContainsFunc(sent.Tools, func(tool ToolSpec) bool { return slices.Contains(failure.Tools, tool.Name) })
	mayTryDoubted := !o.triedDoubted && hasDoubted(history, event.Message.CanWithhold)
	mayTryOwnWords := !o.triedOwnWords && hasDoubted(history, event.Message.HasOwnWords)
	class := failure.Class
	next = o
	if class == Refused {
		next.context.Doubted = false // If they were left out, they were not the cause.
	}
	switch {
	case class == Refused && o.triedOwnWords:
		// That was the last resort.
	case class == ToolsUnsupported && len(sent.Tools) > 0:
		next.allTools, notice = true, allToolsNotice
	case class == ToolsRefused && sentBlamedTool:
		next.tools, notice = slices.Concat(o.tools, failure.Tools), fmt.Sprintf(toolsNotice, strings.Join(failure.Tools, ", "))
	case class == EffortUnsupported && sent.Effort != "":
		next.effort, notice = true, effortNotice
	case mayTryDoubted && (class == Refused || class == Filtered):
		next.context.Doubted, next.triedDoubted, notice = true, true, doubtedNotice
	case sentState && (class == StateRefused || class == Refused):
		// With no known cause, state goes before images, since the user loses less by it.
		next.context.State, notice = true, stateNotice
	case sentImages && (class == ImagesRefused || class == Refused || class == StateRefused):
		// Some endpoints insist on their state, so it gets another chance now.
		next.context.Images, next.context.State, notice = true, false, imagesNotice
	case mayTryOwnWords && (class == Refused || class == Filtered):
		next.context, next.triedOwnWords, notice = allDoubted, true, ownWordsNotice
	}
	return next, notice
}

// modelLacks remembers what each model has said that it does not take, which saves a refused request at each step.
type modelLacks struct {
	mu      sync.Mutex
	byModel map[string]lacking
}

func (m *modelLacks) load(model string) lacking {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.byModel[model]
}

func (m *modelLacks) store(model string, lacks lacking) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byModel == nil {
		m.byModel = map[string]lacking{}
	}
	m.byModel[model] = lacks
}
