package main

import (
	"os"
	"path/filepath"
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
	const agent = "../../host/runner/agent/"
	patterns := []string{
		"main.go", "routes.go", "tools.go", "../oncall/agent.go", "../oncall/routes.go",
		"../../host/*/example*_test.go", agent + "example*_test.go", agent + "*/example*_test.go",
	}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // each pattern is well formed
		for _, path := range paths {
			tested += withoutLayout(read(path)) + " "
		}
	}
	pages := []string{
		"embedding.md", "agents.md", "testing.md", "sinks.md", "../cmd/helpdesk/README.md", "../cmd/oncall/README.md",
		"waiting.md", "agui.md", "models.md", "tools.md", "tracing.md", "../README.md",
	}
	for _, page := range pages {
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
