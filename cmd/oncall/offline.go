package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// offlineModel follows a runbook, so that the service needs no model server. It goes by the last result, which a later alert does not change.
func offlineModel(c agenttest.Conversation) agenttest.Reply {
	if c.Summary {
		return agenttest.Say("Alerts came, and the runbook was followed.")
	}
	var service, environment string
	_, _ = fmt.Sscanf(c.Prompt, "Alert for %s in %s", &service, &environment) // If this fails, so does the call.
	of := fmt.Sprintf(`{"service":%q,"environment":%q}`, service, strings.TrimSuffix(environment, ":"))
	finish := func(cause string, mitigated bool) agenttest.Reply {
		return agenttest.Call("finish", fmt.Sprintf(`{"value":{"cause":%q,"mitigated":%t}}`, cause, mitigated))
	}
	next := agenttest.Call("query_logs", of)
	for _, message := range c.Messages {
		for _, result := range message.Results {
			switch tool := result.Call.Tool; {
			case tool == "finish":
				next = agenttest.Call("query_logs", of)
			case result.Status != host.Completed:
				next = finish("The runbook stopped at "+tool+".", false)
			case tool == "query_logs":
				next = agenttest.Call("run_ci", of)
			case tool == "run_ci":
				next = agenttest.Call("roll_back", of)
			case tool == "roll_back":
				next = agenttest.Call("pause", `{"seconds":1}`)
			default:
				next = finish("The latest release of "+service+" was bad.", true)
			}
		}
	}
	return next
}

// offlinePlatform stands in for the real systems. It only logs what they would do.
type offlinePlatform struct{}

func (offlinePlatform) queryLogs(context.Context, target) (string, error) {
	return "Errors began with the latest release.", nil
}

func (offlinePlatform) startJob(_ context.Context, session, key host.ID, _ target) error {
	log.Printf(`CI has started. To end it, post to /jobs: {"session":"%s","key":"%s","result":"passed"}`, session, key)
	return nil
}

func (offlinePlatform) rollBack(_ context.Context, _ host.ID, of target) error {
	log.Printf("rolled back %q in %s", of.Service, of.Environment)
	return nil
}

func (offlinePlatform) hasRolledBack(context.Context, host.ID) (bool, error) {
	return false, errors.New("the offline platform keeps no record")
}

func (offlinePlatform) settlingTime() time.Duration { return time.Second }

func (offlinePlatform) post(_ context.Context, _ host.ID, tenant, text string) error {
	log.Printf("in the chat of %q: %q", tenant, text)
	return nil
}
