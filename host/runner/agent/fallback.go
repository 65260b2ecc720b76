package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/refold/refold/host/runner/agent/secret"
)

// Fallback returns a Model for an [Agent] that tries the others in order whenever the first cannot
// answer: when it is down or limited, or its key, quota or name is refused. Each step starts again
// from the first, unless that has asked for a delay. One that has hung is tried last for five minutes, and
// then a single step finds out whether it is back. If none answers, the step waits as it would for one.
//
// A refusal of what the request holds is not passed on to another model. Each model gets only its own
// provider state, and its tokens are counted under its own name. A model that a client selects
// replaces the name of the first, so each of the others needs a name of its own.
//
// The result must be the Agent's Model itself. To wrap calls, wrap its parts, or use [Agent.AroundModel].
func Fallback(first Model, others ...Model) Model {
	var models fallback
	for _, model := range slices.Concat([]Model{first}, others) {
		models = append(models, modelsOf(model)...)
	}
	return models
}

type fallback []Model

// modelsOf returns the models to try, in order.
func modelsOf(model Model) []Model {
	if models, ok := model.(fallback); ok {
		return models
	}
	return []Model{model}
}

// restingLast puts the models that have lately hung behind the others.
func restingLast(calls []*modelCall) []*modelCall {
	var ready, resting []*modelCall
	for _, call := range calls {
		if call.step.RateLimit(call.key).IsResting() {
			resting = append(resting, call)
		} else {
			ready = append(ready, call)
		}
	}
	return append(ready, resting...)
}

// checkModel reports a mistake in an agent's Model.
func checkModel(model Model) error {
	for i, model := range modelsOf(model) {
		switch {
		case model == nil:
			return errors.New("the agent has no Model")
		case i > 0 && model.Info().Name == "":
			return errors.New("a fallback model has no name: set the Model of its Config")
		}
	}
	return nil
}

// Info describes the first model, with the secrets of all.
func (f fallback) Info() ModelInfo {
	info := f[0].Info()
	for _, other := range f[1:] {
		info.Secrets = secret.Join(info.Secrets, other.Info().Secrets)
	}
	return info
}

// Generate is reached only through a wrapper, which hides from the agent which model has answered.
func (fallback) Generate(context.Context, *Request, Stream) (Response, error) {
	return Response{}, &ModelError{Class: Misconfigured, Message: "agent.Fallback must be the Agent's Model itself: wrap the models in it, or use AroundModel"}
}

// ListModels implements [ModelLister], for the first model.
func (f fallback) ListModels(ctx context.Context) ([]string, error) {
	if lister, ok := f[0].(ModelLister); ok {
		return lister.ListModels(ctx)
	}
	return nil, nil
}

// isUnavailable reports whether a model's failure says nothing against the request, so that another model may take it.
func (e *ModelError) isUnavailable() bool {
	return e.mayPass() || e.Class == Unauthorized || e.Class == Permanent
}

func (e *ModelError) mayPass() bool { return e.Class == Transient || e.Class == Garbled }

// moreHopeful returns the failure of the model that may answer first, or else the earlier of the two. That one may be nil.
func moreHopeful(earlier, later *ModelError) *ModelError {
	if earlier == nil || later.mayPass() && (!earlier.mayPass() || later.RetryAfter < earlier.RetryAfter) {
		return later
	}
	return earlier
}
