package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// Each Go block of these pages must be part of a file that is compiled and tested.
func TestTheDocsQuoteTestedCode(t *testing.T) {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	withoutLayout := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var tested string
	for _, path := range []string{"main.go", "routes.go", "tools.go"} {
		tested += withoutLayout(read(path)) + " "
	}
	for _, example := range []string{"example_test.go", "example_approval_test.go", "example_tools_test.go", "example_waiting_test.go", "agenttest/example_test.go", "mcp/example_test.go", "openai/example_test.go", "pgtool/example_test.go"} {
		tested += withoutLayout(read("../../host/runner/agent/"+example)) + " "
	}
	for _, page := range []string{"embedding.md", "waiting.md", "agui.md", "models.md", "tools.md", "../README.md"} {
		blocks := regexp.MustCompile("(?s)```go\\s(.*?)```").FindAllStringSubmatch(read("../../docs/"+page), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no Go blocks", page)
		}
		for _, block := range blocks {
			if !strings.Contains(tested, withoutLayout(block[1])) {
				t.Errorf("%s has a block that no tested file has:\n%s", page, block[1])
			}
		}
	}
}
