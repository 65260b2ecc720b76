package acp

import (
	"cmp"
	"context"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// The ids of the config options. The mode is one too, since a client that knows config options ignores modes.
const (
	modeOption   sdk.SessionConfigId = "mode"
	modelOption  sdk.SessionConfigId = "model"
	effortOption sdk.SessionConfigId = "effort"

	// defaultEffort stands for a session that has selected no effort.
	defaultEffort = "default"
)

var allModes = []sdk.SessionMode{
	{Id: sdk.SessionModeId(event.PromptUnmatched), Name: "Ask", Description: new("Ask before each call that no rule or grant covers")},
	{Id: sdk.SessionModeId(event.OnRequest), Name: "Ask when needed", Description: new("Ask only before calls that are not declared routine")},
	{Id: sdk.SessionModeId(event.DenyUnmatched), Name: "Deny", Description: new("Reject each call that no rule or grant covers")},
	{Id: sdk.SessionModeId(event.AllowAll), Name: "Allow all", Description: new("Run every call without asking")},
}

var allEfforts = []string{defaultEffort, "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"}

// settings are what the user can change about a session, with their present values.
type settings struct {
	modes   *sdk.SessionModeState
	options []sdk.SessionConfigOption
}

func (s *session) settings(view *host.View) settings {
	modes := &sdk.SessionModeState{CurrentModeId: sdk.SessionModeId(view.Mode.Mode)}
	var modeChoices []sdk.SessionConfigSelectOption
	for _, mode := range allModes {
		if fold.Allows(s.server.host.Policy().Ceiling, event.Mode(mode.Id)) {
			modes.AvailableModes = append(modes.AvailableModes, mode)
			modeChoices = append(modeChoices, sdk.SessionConfigSelectOption{Value: sdk.SessionConfigValueId(mode.Id), Name: mode.Name, Description: mode.Description})
		}
	}
	options := []sdk.SessionConfigOption{selector(modeOption, "Approvals", sdk.SessionConfigOptionCategoryMode, string(view.Mode.Mode), modeChoices)}
	if models := s.modelChoices(view.Summary); len(models) > 0 {
		options = append(options, selector(modelOption, "Model", sdk.SessionConfigOptionCategoryModel, s.model(view.Summary), choicesOf(models)))
	}
	effort := cmp.Or(string(view.Effort()), defaultEffort)
	options = append(options, selector(effortOption, "Reasoning effort", sdk.SessionConfigOptionCategoryThoughtLevel, effort, choicesOf(allEfforts)))
	return settings{modes, options}
}

// noModel is the value of the model option while there are models to choose from and none is chosen.
const noModel = "(none)"

func (s *session) model(summary host.Summary) string {
	return cmp.Or(summary.Model.ID, s.fallbackModel, noModel)
}

// modelChoices returns the listed models, after those that are in use without being listed.
func (s *session) modelChoices(summary host.Summary) []string {
	if len(s.models) == 0 && s.model(summary) == noModel {
		return nil
	}
	models := s.models
	for _, model := range []string{s.fallbackModel, s.model(summary)} {
		if model != "" && !slices.Contains(models, model) {
			models = append([]string{model}, models...)
		}
	}
	return models
}

func selector(id sdk.SessionConfigId, name string, category sdk.SessionConfigOptionCategory, current string, choices sdk.SessionConfigSelectOptionsUngrouped) sdk.SessionConfigOption {
	return sdk.SessionConfigOption{Select: &sdk.SessionConfigOptionSelect{
		Id: id, Name: name, Category: &category,
		CurrentValue: sdk.SessionConfigValueId(current),
		Options:      sdk.SessionConfigSelectOptions{Ungrouped: &choices},
	}}
}

func choicesOf(values []string) []sdk.SessionConfigSelectOption {
	var choices []sdk.SessionConfigSelectOption
	for _, value := range values {
		choices = append(choices, sdk.SessionConfigSelectOption{Value: sdk.SessionConfigValueId(value), Name: value})
	}
	return choices
}

func (s *server) SetSessionMode(ctx context.Context, request sdk.SetSessionModeRequest) (sdk.SetSessionModeResponse, error) {
	return sdk.SetSessionModeResponse{}, s.withOpenSession(request.SessionId, func(open *session) error {
		changed, err := open.set(ctx, modeOption, string(request.ModeId))
		if err == nil {
			open.send(sdk.SessionUpdate{ConfigOptionUpdate: &sdk.SessionConfigOptionUpdate{ConfigOptions: changed.options}})
		}
		return err
	})
}

func (s *server) SetSessionConfigOption(ctx context.Context, request sdk.SetSessionConfigOptionRequest) (sdk.SetSessionConfigOptionResponse, error) {
	var response sdk.SetSessionConfigOptionResponse
	choice := request.ValueId
	if choice == nil {
		return response, invalidParams("each config option takes one of its listed values")
	}
	err := s.withOpenSession(choice.SessionId, func(open *session) error {
		changed, err := open.set(ctx, choice.ConfigId, string(choice.Value))
		response.ConfigOptions = changed.options
		return err
	})
	return response, err
}

// set changes one option, and returns the settings as they then are.
func (s *session) set(ctx context.Context, option sdk.SessionConfigId, value string) (settings, error) {
	command, err := s.commandFor(option, value)
	if err != nil {
		return settings{}, err
	}
	if err := s.submit(ctx, command); err != nil {
		return settings{}, err
	}
	view, err := s.handle.View(ctx)
	if err != nil {
		return settings{}, err
	}
	changed := s.settings(view)
	if option == modeOption {
		s.send(sdk.SessionUpdate{CurrentModeUpdate: &sdk.SessionCurrentModeUpdate{CurrentModeId: changed.modes.CurrentModeId}})
	}
	return changed, nil
}

func (s *session) commandFor(option sdk.SessionConfigId, value string) (host.Command, error) {
	switch option {
	case modeOption:
		return host.SetApprovalMode{Mode: event.Mode(value), Client: s.server.clientInfo().Name}, nil
	case effortOption:
		if value == defaultEffort {
			return host.SetEffort{}, nil
		}
		return host.SetEffort{Effort: event.Effort(value)}, nil
	case modelOption:
		if value == noModel || !slices.Contains(s.modelChoices(s.handle.Summary()), value) {
			return nil, invalidParams("%.100q is not a model on offer: choose a listed one", value)
		}
		return host.SetModel{Model: value}, nil
	}
	return nil, invalidParams("there is no config option %.100q: there are mode, model and effort", option)
}
