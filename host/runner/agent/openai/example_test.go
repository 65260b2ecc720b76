package openai_test

import (
	"fmt"
	"os"

	"github.com/refold/refold/host/runner/agent/anthropic"
	"github.com/refold/refold/host/runner/agent/openai"
)

// Each of these can be an agent's Model. None contacts its server before the first turn.
func Example() {
	key := os.Getenv("REFOLD_API_KEY")

	local := openai.Chat(openai.Config{URL: "http://localhost:8080/v1", Model: "NAME"})
	gpt := openai.Responses(openai.Config{URL: "https://api.openai.com/v1", Key: key, Model: "NAME"})
	claude := anthropic.Messages(anthropic.Config{URL: "https://api.anthropic.com", Key: key, Model: "NAME"})

	fmt.Println(local.Info().API, gpt.Info().API, claude.Info().API)
	// Output: chat responses anthropic
}
