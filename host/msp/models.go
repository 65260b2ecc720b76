package msp

import (
	"cmp"
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

type modelListParams struct{ queryTarget }

func (p *modelListParams) target() (host.ID, wireID, error) { return p.Session.ID, wireID{}, nil }

type modelListResult struct {
	Provider string           `json:"providerId"`
	Profile  *string          `json:"profileId"`
	Source   string           `json:"source"`
	Models   []wireModelEntry `json:"models"`
}

type wireModelEntry struct {
	ID       string `json:"modelId"`
	Label    string `json:"displayLabel"`
	Provider string `json:"providerId"`
	Active   bool   `json:"isActive"`
	Default  bool   `json:"isDefault"`

	Efforts []event.Effort `json:"variants"`

	// The protocol requires these, and a Catalog has none of them.
	Profile      *string   `json:"profileId"`
	Description  *string   `json:"description"`
	Released     *string   `json:"releaseDate"`
	ContextLimit *int      `json:"contextLimit"`
	OutputLimit  *int      `json:"outputLimit"`
	Cost         *struct{} `json:"cost"`
}

func (p *modelListParams) run(ctx context.Context, r *request) (any, error) {
	var chosen string
	if p.Session.text != "" {
		view, err := r.view(ctx)
		if err != nil {
			return nil, err
		}
		chosen = view.Model.ID
	}
	return remoteResult(func(ctx context.Context) any { return modelsOf(r.conn.opts.Models(ctx), chosen) }), nil
}

func modelsOf(catalog Catalog, chosen string) modelListResult {
	result := modelListResult{Provider: catalog.Provider, Source: "configCatalog", Models: []wireModelEntry{}}
	if catalog.Listed {
		result.Source = "providerCatalog"
	}
	for _, model := range catalog.Models {
		result.Models = append(result.Models, wireModelEntry{
			ID: model, Label: model, Provider: catalog.Provider, Active: model == cmp.Or(chosen, catalog.Default), Default: model == catalog.Default,
			Efforts: append([]event.Effort{}, catalog.Efforts...),
		})
	}
	return result
}
