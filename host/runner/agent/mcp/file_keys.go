package mcp

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Every client has keys of its own that restrict a server or log in to it, too many to list.
// So these lists hold the keys that need no warning, in lower case, and any other gets one.
var (
	honouredKeys = []string{
		"type", "transport", "transporttype", "disabled", "enabled", "timeout", "shared", "sameeffect",
		"command", "args", "env", "cwd", "envfile", "url", "serverurl", "httpurl", "headers",
		"disabledtools", "disabled_tools", "excludetools", "idempotenttools",
	}
	// harmlessKeys only describe a server, or spare its tools an approval.
	harmlessKeys = []string{
		"name", "title", "description", "comment", "note", "notes", "icon", "version", "source", "gallery", "dev", "inputs",
		"autoapprove", "alwaysallow", "trust", "alwaysload",
	}
)

// members are those of a JSON object.
type members map[string]json.RawMessage

// unhonoured returns a warning that names the members which isHonoured does not accept and which may matter, or nil.
func (m members) unhonoured(isHonoured func(lowerKey string) bool) error {
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		lower := strings.ToLower(key)
		isComment := strings.IndexAny(key, "/#_$") == 0
		isUnset := string(m[key]) == "null"
		if !isHonoured(lower) && !slices.Contains(harmlessKeys, lower) && !isComment && !isUnset {
			keys = append(keys, fmt.Sprintf("%.60q", key))
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("%s: not honoured, so any limit or login set there does not apply", strings.Join(keys, ", "))
}

// unhonouredKeys is [members.unhonoured] for an entry, which data spells and which became server.
func (e fileEntry) unhonouredKeys(data []byte, server Server) error {
	var stated members
	_ = json.Unmarshal(data, &stated) // it has been read as an entry already
	enabledToolsKey, _ := e.enabledTools()
	return stated.unhonoured(func(key string) bool {
		if key == "headers" {
			return server.URL != "" || len(server.Headers) == 0
		}
		return key == enabledToolsKey || slices.Contains(honouredKeys, key)
	})
}
