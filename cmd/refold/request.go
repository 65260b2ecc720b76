package main

import (
	"context"
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

type requestCmd struct {
	sessionArg
	Turn *string `placeholder:"TURN" help:"The turn's id as refold show prints it, or a unique prefix or suffix. Default: the last that called a model."`
	Step uint16  `placeholder:"N" help:"The turn's model call, from 1. Default: its last."`
	JSON bool    `help:"Print the object on one line."`
}

func (*requestCmd) Help() string {
	return "It is rebuilt from the store alone, and printed as JSON that is the same for every model API.\n\nExample:\n\n\trefold request release-notes --step 2"
}

type requestResult struct {
	Turn       host.ID          `json:"turnId"`
	Step       int              `json:"step"`
	Model      string           `json:"model"`
	Effort     event.Effort     `json:"effort,omitzero"`
	Generation host.Generation  `json:"generation,omitzero"`
	System     string           `json:"system"`
	Tools      []event.ToolSpec `json:"tools"`
	Messages   []event.Message  `json:"messages"`
}

func (c *requestCmd) Run(ctx context.Context, a *app) error {
	view, err := c.read(ctx, a)
	if err != nil {
		return err
	}
	var turn host.ID
	if c.Turn != nil {
		turn, err = findTurn(ctx, view, *c.Turn)
		if err != nil {
			return err
		}
	}
	request, err := view.Request(ctx, turn, int(c.Step))
	if err != nil {
		return err
	}
	if request.Changed {
		a.notef("middleware changed this request: its messages are shown as they were before that")
	}
	result := requestResult{
		Turn: request.Turn, Step: request.Step, Model: request.Rendering.Model, Effort: request.Effort, Generation: request.Generation,
		System: request.System, Tools: append([]event.ToolSpec{}, request.Tools...),
	}
	for _, message := range request.Messages {
		message.State = nil // It is for the model's server alone.
		result.Messages = append(result.Messages, message)
	}
	encoder := json.NewEncoder(a.safeStdout())
	encoder.SetEscapeHTML(false)
	if !c.JSON {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(result)
}
