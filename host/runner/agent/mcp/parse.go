package mcp

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
)

// ParseServers reads the config.mcpServers of an MSP client, which must be
// spelled as that protocol has it. Its error is a [*ConfigError].
func ParseServers(data []byte) (Servers, error) {
	servers := Servers{}
	if len(data) == 0 {
		return servers, nil
	}
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(data, &entries); err != nil {
		return nil, &ConfigError{Err: errors.New("mcpServers must be an object of servers by name")}
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if err := servers.addFromClient(name, entries[name]); err != nil {
			return nil, &ConfigError{Server: name, Err: err}
		}
	}
	return servers, nil
}

func (s Servers) addFromClient(name string, data []byte) error {
	var entry struct {
		Transport, Mode, Framing, Command, URL string
		Args                                   []string
		Env, Headers                           map[string]string
	}
	if err := json.Unmarshal(data, &entry); err != nil {
		return shapeError(err)
	}
	if !slices.Contains([]string{"", "required", "optional"}, entry.Mode) {
		return errors.New(`"mode" must be "required" or "optional"`)
	}
	if !slices.Contains([]string{"", "auto", "lineDelimitedJson", "contentLength"}, entry.Framing) {
		return errors.New(`"framing" must be "auto", "lineDelimitedJson" or "contentLength"`)
	}
	required := entry.Mode != "optional"
	switch entry.Transport {
	case "stdio":
		framed := entry.Framing == "contentLength"
		return s.add(name, Server{Command: entry.Command, Args: entry.Args, Env: entry.Env, ContentLength: framed, Required: required})
	case "streamableHttp":
		return s.add(name, Server{URL: entry.URL, Headers: entry.Headers, Required: required})
	default:
		return errors.New(`"transport" must be "stdio" or "streamableHttp"`)
	}
}
