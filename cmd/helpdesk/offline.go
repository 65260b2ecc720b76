package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

const policyQuestion = "What does the policy say about damaged goods?"

var orderID = regexp.MustCompile(`\b[A-Z]\d+\b`)

// offlineModel plays both agents, so that the service runs with no model server. It looks up
// each order that a prompt names. If the prompt has the word "refund", it refunds the first.
func offlineModel(c agenttest.Conversation) agenttest.Reply {
	ids := orderID.FindAllString(c.Prompt, 8)
	switch {
	case c.Summary:
		return agenttest.Say("The customer asked about some orders.")
	case c.Prompt == policyQuestion:
		return playResearcher(c)
	case len(ids) == 0:
		return agenttest.Say("Which order is this about?")
	case c.Replies == 0:
		var lookups agenttest.Reply
		for _, id := range ids {
			lookups = lookups.And("lookup_order", fmt.Sprintf(`{"order":%q}`, id))
		}
		return lookups
	case c.Results[0].Status != host.Completed || !strings.Contains(strings.ToLower(c.Prompt), "refund"):
		var found []string
		for _, result := range c.Results {
			found = append(found, result.Output)
		}
		return agenttest.Say("I found: " + strings.Join(found, ", "))
	case c.Replies == 1:
		return agenttest.Call("research", fmt.Sprintf(`{"prompt":%q}`, policyQuestion))
	case c.Replies == 2:
		var bought order
		if err := json.Unmarshal([]byte(c.Results[0].Output), &bought); err != nil {
			return agenttest.Reply{Err: err}
		}
		return agenttest.Call("refund", fmt.Sprintf(`{"order":%q,"cents":%d}`, ids[0], bought.Cents))
	}
	return agenttest.Say("About your refund: " + c.LastOutput())
}

func playResearcher(c agenttest.Conversation) agenttest.Reply {
	if c.Replies == 0 {
		return agenttest.Call("read_policy", "{}")
	}
	return agenttest.Say(c.LastOutput())
}
