package chat_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/chat"
)

func load(t *testing.T, content string) (chat.Servers, error) {
	path := filepath.Join(t.TempDir(), "mcp.json")
	equal(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return chat.LoadServers(path)
}

func sameServers(t *testing.T, got, want chat.Servers) {
	t.Helper()
	equal(t, cmp.Diff(want, got, cmpopts.EquateEmpty()), "")
}

func refused(t *testing.T, err error, says string) {
	t.Helper()
	if _, ok := errors.AsType[*chat.ConfigError](err); !ok {
		t.Fatalf("got %v, want a ConfigError that says %q", err, says)
	}
	contains(t, err.Error(), says)
	lacks(t, err.Error(), "hunter2", "31337")
}

func TestLoadServers(t *testing.T) {
	const file = `{"other": 1, "mcpServers": {
		"files": {"command": "npx", "cwd": "/srv", "args": ["café", 1], "env": {"PORT": 8080, "DEBUG": true}, "autoApprove": []},
		"a": {"type": "http", "url": "http://a.test", "headers": {"X-Key": "k"}},
		"b": {"transport": "streamableHttp", "url": "http://b.test"},
		"c": {"type": "streamable-http", "url": "http://c.test", "disabled": false},
		"off": {"args": [{}], "type": "sse", "disabled": true},
		"also off": {"enabled": false}
	}}`
	want := chat.Servers{
		"files": {Command: "npx", Dir: "/srv", Args: []string{"café", "1"}, Env: map[string]string{"PORT": "8080", "DEBUG": "true"}},
		"a":     {URL: "http://a.test", Headers: map[string]string{"X-Key": "k"}},
		"b":     {URL: "http://b.test"},
		"c":     {URL: "http://c.test"},
	}
	for name, saved := range map[string]string{
		"plain":     file,
		"BOM, CRLF": "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n"),
		"UTF-16LE":  must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)),
		"UTF-16BE":  must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(file)),
	} {
		t.Run(name, func(t *testing.T) { sameServers(t, must(load(t, saved)), want) })
	}
}

func TestUnusableFile(t *testing.T) {
	server := func(body string) string { return `{"mcpServers":{"s":` + body + `}}` }
	for content, says := range map[string]string{
		"":                                 "line 1 is not valid JSON",
		"{\n\"mcpServers\": hunter2\n}":    "line 2 is not valid JSON",
		`{"servers":{}}`:                   `{"mcpServers"`,
		server(`{"command":"` + "\xe9\"}"): "save it as UTF-8",
		server(`"hunter2"`):                `"s": it must be an object`,
		server(`{}`):                       `"s": it needs either`,
		server(`{"command":31337}`):        `"s": "command" must be a string`,
		server(`{"command":"x","args":"hunter2"}`):                     `"args" must be an array`,
		server(`{"command":"x","env":{"K":["hunter2"]}}`):              `"env" must be an object of strings`,
		server(`{"command":"x","url":"http://a.test"}`):                "it needs either",
		server(`{"command":"x","disabled":"yes"}`):                     "true or false",
		server(`{"type":"sse","url":"http://a.test"}`):                 "SSE transport is not supported",
		server(`{"type":"hunter2"}`):                                   `"type" must be`,
		server(`{"url":"me:hunter2@a.test"}`):                          "http or https",
		server(`{"url":"http://a.test","headers":{"K":"hunter2\nX"}}`): "one line",
	} {
		_, err := load(t, content)
		refused(t, err, says)
		contains(t, err.Error(), "mcp.json: ")
	}
	_, err := chat.LoadServers(filepath.Join(t.TempDir(), "absent"))
	equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestParseServers(t *testing.T) {
	sameServers(t, must(chat.ParseServers(nil)), nil)
	sameServers(t, must(chat.ParseServers([]byte(`{
		"a": {"transport": "stdio", "command": "x", "args": ["y"], "framing": "contentLength", "unknown": 1},
		"b": {"transport": "streamableHttp", "url": "http://b.test", "mode": "optional"}
	}`))), chat.Servers{"a": {Command: "x", Args: []string{"y"}, ContentLength: true, Required: true}, "b": {URL: "http://b.test"}})

	for data, says := range map[string]string{
		`[]`:                    "must be an object",
		`{"s":null}`:            `"transport" must be`,
		`{"s":{"command":"x"}}`: `"transport" must be`,
		`{"s":{"transport":"sse","url":"http://a.test"}}`:           `"transport" must be`,
		`{"s":{"transport":"stdio","url":"http://a.test"}}`:         "it needs either",
		`{"s":{"transport":"stdio","command":"x","mode":"maybe"}}`:  `"mode" must be`,
		`{"s":{"transport":"stdio","command":"x","framing":"xml"}}`: `"framing" must be`,
		`{"s":{"transport":"stdio","env":{"K":31337}}}`:             `"env" must be`,
		`{"":{"transport":"stdio","command":"x"}}`:                  "empty name",
	} {
		_, err := chat.ParseServers([]byte(data))
		refused(t, err, says)
	}
}

func TestNewRefuses(t *testing.T) {
	for says, config := range map[string]chat.Config{
		"--base-url":     {BaseURL: "me:hunter2@localhost:8080"},
		"REFOLD_API_KEY": {BaseURL: "http://a.test", APIKey: "hunter2\nmore"},
		`server "s"`:     {BaseURL: "http://a.test", Servers: chat.Servers{"s": {}}},
	} {
		_, err := chat.New(config)
		refused(t, err, says)
	}
}

func TestWith(t *testing.T) {
	m, r := newModel(t, calls("s__echo", "", "extra__echo", "")), newRemote(t, nil, nil)
	endpoint := must(chat.New(chat.Config{BaseURL: m.URL + "/v1", Model: "small", Servers: chat.Servers{"s": r.Server}}))
	_, err := endpoint.With(chat.Servers{"s": r.Server})
	equal(t, errors.Is(err, chat.ErrNameTaken), true)

	factory := must(endpoint.With(chat.Servers{"extra": r.Server}))
	w := open(t, m, setup{start: host.StartOptions{OpenOptions: host.OpenOptions{NewRunner: factory}}})
	w.completes()
	equal(t, w.items(event.ToolCall), []string{"completed: {}", "completed: {}"})
}
