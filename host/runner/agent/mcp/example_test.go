package mcp_test

import (
	"fmt"
	"log"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/mcp"
	"github.com/refold/refold/host/runner/agent/openai"
)

// No server starts before a session's first model call. The credentials in their settings are redacted from all that tools return.
func ExampleNew() {
	const ordersURL, token = "https://orders.example.com/mcp", "made-up-7Hq2-token"
	model := openai.Chat(openai.Config{URL: "http://localhost:8080/v1", Model: "NAME"})

	servers, err := mcp.New(mcp.Config{Servers: mcp.Servers{
		"files":  {Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
		"orders": {URL: ordersURL, Headers: map[string]string{"Authorization": "Bearer " + token}, Required: true},
	}})
	if err != nil {
		log.Fatal(err)
	}
	support := agent.Agent{Model: model, Sources: []agent.ToolSource{servers}}

	fmt.Println(support.Sources[0].Secrets().Redact("the token is " + token))
	// Output: the token is [redacted]
}
