package mcp

import (
	"regexp"
	"strings"
	"testing"
)

func TestToolNames(t *testing.T) {
	if got := toolName("my_files-2", "read_file"); got != "my_files-2__read_file" {
		t.Errorf("a valid name became %s", got)
	}
	long := strings.Repeat("x", 70)
	parts := []string{"a", "b", "_", "a_", "_b", "a_b", "a.b", "a b", "a__b", "b__a", "a__b__a", "é", "è", long, long + "y", long[:39] + ".", long[:38] + "_" + long}
	valid, owners := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`), map[string][2]string{}
	for _, server := range parts {
		for _, tool := range parts {
			name := toolName(server, tool)
			if prefix, _, _ := strings.Cut(name, separator); !valid.MatchString(name) || prefix != toolPrefix(server) {
				t.Errorf("%q of %q is named %q", tool, server, name)
			}
			if owner, taken := owners[name]; taken {
				t.Errorf("%q of %q shares %q with %q", tool, server, name, owner)
			}
			owners[name] = [2]string{server, tool}
		}
	}
}
