package mcp_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/refold/refold/host/runner/agent/mcp"
)

func FuzzLoadServers(f *testing.F) {
	for _, seed := range []string{
		`{"mcpServers":{"a":{"command":"a","args":["${UNSET:-b}","~/c"],"timeout":30,"shared":true,"sameEffect":{"refund":["order"]}}}}`,
		"\uFEFF// note\r\n{\"servers\":{\"b\":{\"type\":\"http\",\"url\":\"http://127.0.0.1:1\",\"headers\":{\"k\":\"v\"},\"other\":1,},}}",
	} {
		f.Add([]byte(seed))
	}
	path := filepath.Join(f.TempDir(), "mcp.json")
	f.Fuzz(func(t *testing.T, text []byte) {
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		servers, warnings, err := mcp.LoadServers(path)
		for _, problem := range append(warnings, err) {
			if _, isTyped := errors.AsType[*mcp.ConfigError](problem); problem != nil && !isTyped {
				t.Errorf("%q gave an error of type %T", text, problem)
			}
		}
		for name, server := range servers {
			if (server.Command == "") == (server.URL == "") || server.Timeout < 0 {
				t.Errorf("%q gave server %q as %+v", text, name, server)
			}
		}
	})
}
