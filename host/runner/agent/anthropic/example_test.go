package anthropic_test

import (
	"fmt"

	"github.com/refold/refold/host/runner/agent/anthropic"
)

// A service can check its settings when it starts, and not at its first turn.
func ExampleConfig_Validate() {
	fmt.Println(anthropic.Config{URL: "https://api.anthropic.com"}.Validate())
	fmt.Println(anthropic.Config{URL: "api.anthropic.com"}.Validate())
	// Output:
	// <nil>
	// the model's URL (--base-url) must be an http or https URL, such as http://localhost:8080/v1
}
