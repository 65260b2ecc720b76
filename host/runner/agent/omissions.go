package agent

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// omissions are the parts of a request that are left out because the endpoint refuses them.
type omissions struct {
	images, state, tools, effort bool
}

// What the user is told when a call is made again without a part.
const (
	imagesNotice = "the images were refused, so they are left out"
	stateNotice  = "the request was refused, so earlier reasoning is left out"
	toolsNotice  = "the model takes no tools, so none are offered"
	effortNotice = "the model takes no reasoning effort, so none is sent"
)

// afterFailure returns what the next attempt should leave out of request, and what to tell the user.
// o is what the failed attempt left out. It returns o if nothing is left to try.
func (o omissions) afterFailure(failure *ModelError, request *Request) (next omissions, notice string) {
	sentImages := !o.images && slices.ContainsFunc(request.Messages, func(m event.Message) bool { return len(m.Images) > 0 })
	sentState := !o.state && slices.ContainsFunc(request.Messages, func(m event.Message) bool { return m.State != nil })
	class := failure.Class
	next = o
	switch {
	case class == ToolsUnsupported && len(request.Tools) > 0:
		next.tools, notice = true, toolsNotice
	case class == EffortUnsupported && request.Effort != "":
		next.effort, notice = true, effortNotice
	case sentState && (class == StateRefused || class == Refused):
		// With no known cause, state goes before images, since the user loses less by it.
		next.state, notice = true, stateNotice
	case sentImages && (class == ImagesRefused || class == Refused || class == StateRefused):
		// Some endpoints insist on their state, so it gets another chance now.
		next.images, next.state, notice = true, false, imagesNotice
	}
	return next, notice
}

// apply returns request without the omitted parts.
func (o omissions) apply(request *Request) *Request {
	reduced := *request
	if o.tools {
		reduced.Tools = nil
	}
	if o.effort {
		reduced.Effort = ""
	}
	if !o.images && !o.state {
		return &reduced
	}
	reduced.Messages = make([]event.Message, len(request.Messages))
	for i, message := range request.Messages {
		if o.images {
			message = message.WithoutImages()
		}
		if o.state {
			message.State = nil
		}
		reduced.Messages[i] = message
	}
	return &reduced
}

// knownOmissions returns what the model has refused this runner before.
func (r *runner) knownOmissions(model string) omissions {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.omissionsByModel[model]
}

// rememberOmissions notes that a model takes no tools or no effort. Refused images and state
// belong to particular messages, and the session's log records them.
func (r *runner) rememberOmissions(model string, omitted omissions) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.omissionsByModel == nil {
		r.omissionsByModel = map[string]omissions{}
	}
	r.omissionsByModel[model] = omissions{tools: omitted.tools, effort: omitted.effort}
}
