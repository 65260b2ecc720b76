package main

import (
	"os"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/webhook"
)

func (f engineFlags) webhookConfig() webhook.Config {
	return webhook.Config{URL: f.Webhook, Secret: os.Getenv("REFOLD_WEBHOOK_SECRET")}
}

// sinks returns the sink of --webhook, if that is set. Its name leaves the URL out, so a corrected URL gets the events that are waiting.
func (f engineFlags) sinks() (map[string]host.Sink, error) {
	if f.Webhook == "" {
		return nil, nil
	}
	sink, err := webhook.New(f.webhookConfig())
	if err != nil {
		return nil, configError("check --webhook and REFOLD_WEBHOOK_SECRET: %w", err)
	}
	return map[string]host.Sink{"webhook": sink}, nil
}
