package mcp_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/refold/refold/host/runner/agent/mcp"
)

func load(t *testing.T, content string) (mcp.Servers, []error, error) {
	path := filepath.Join(t.TempDir(), "mcp.json")
	equal(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return mcp.LoadServers(path)
}

func loadsAs(t *testing.T, content string, want mcp.Servers) {
	t.Helper()
	got, skipped, err := load(t, content)
	equal(t, errors.Join(append(skipped, err)...), nil)
	sameServers(t, got, want)
}

func sameServers(t *testing.T, got, want mcp.Servers) {
	t.Helper()
	equal(t, cmp.Diff(want, got, cmpopts.EquateEmpty()), "")
}

func refused(t *testing.T, err error, says string) {
	t.Helper()
	if _, ok := errors.AsType[*mcp.ConfigError](err); !ok {
		t.Fatalf("got %v, want a ConfigError that says %q", err, says)
	}
	contains(t, err.Error(), says)
	lacks(t, err.Error(), "hunter2", "31337")
}

func TestLoadServers(t *testing.T) {
	const file = `// Servers for this project
	{"inputs": [], "mcpServers": {
		"files": {"command": "npx", "cwd": "/srv", "args": ["café", 1,], "env": {"PORT": 8080, "DEBUG": true}, "autoApprove": []},
		/* remote ones */
		"a": {"type": "http", "url": "http://a.test", "headers": {"X-Key": "k"}, "disabledTools": ["rm"], "idempotentTools": ["put"]},
		"b": {"transport": "streamableHttp", "serverUrl": "http://b.test", "includeTools": ["get"], "excludeTools": ["rm"]},
		"c": {"type": "sse", "url": "http://c.test", "disabled": false},
		"d": {"url": "http://d.test", "enabled_tools": ["get"], "disabled_tools": ["rm"]},
		"e": {"url": "http://e.test", "tools": ["get"]},
		"off": {"args": [{}], "command": "${NOT_SET}", "disabled": true},
		"also off": {"enabled": false},
	}} // the end`
	want := mcp.Servers{
		"files": {Command: "npx", Dir: "/srv", Args: []string{"café", "1"}, Env: map[string]string{"PORT": "8080", "DEBUG": "true"}},
		"a":     {URL: "http://a.test", Headers: map[string]string{"X-Key": "k"}, DisabledTools: []string{"rm"}, IdempotentTools: []string{"put"}},
		"b":     {URL: "http://b.test", EnabledTools: []string{"get"}, DisabledTools: []string{"rm"}},
		"c":     {URL: "http://c.test", SSE: true},
		"d":     {URL: "http://d.test", EnabledTools: []string{"get"}, DisabledTools: []string{"rm"}},
		"e":     {URL: "http://e.test", EnabledTools: []string{"get"}},
	}
	for name, saved := range map[string]string{
		"plain":     file,
		"VS Code":   strings.Replace(file, "mcpServers", "servers", 1),
		"BOM, CRLF": "\uFEFF" + strings.ReplaceAll(file, "\n", "\r\n"),
		"UTF-16LE":  must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)),
		"UTF-16BE":  must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(file)),
	} {
		t.Run(name, func(t *testing.T) { loadsAs(t, saved, want) })
	}
}

func TestServersAtTheTopLevel(t *testing.T) {
	loadsAs(t, `{"$schema": "s", "a": {"command": "x"}, "b": {"type": "http", "url": "http://b.test"}, "off": {"command": "x", "disabled": true}}`,
		mcp.Servers{"a": {Command: "x"}, "b": {URL: "http://b.test"}})
}

func TestTimeoutSharedAndSameEffect(t *testing.T) {
	for written, want := range map[string]time.Duration{
		"0": 0, "null": 0, "0.5": 500 * time.Millisecond, `"60"`: time.Minute, "3600": time.Hour, "3601": 3601 * time.Millisecond, "600000": 10 * time.Minute,
	} {
		loadsAs(t, `{"mcpServers": {"a": {"command": "x", "shared": true, "sameEffect": {"refund": ["order"]}, "timeout": `+written+`}}}`,
			mcp.Servers{"a": {Command: "x", Timeout: want, Shared: true, SameEffect: map[string][]string{"refund": {"order"}}}})
	}
}

func TestKeysThatAreNotHonouredGetAWarning(t *testing.T) {
	for key, members := range map[string]string{
		"headersHelper":        `"url": "http://a.test", "headersHelper": "echo hunter2"`,
		"oauth":                `"url": "http://a.test", "oauth": {"clientSecret": "hunter2"}`,
		"bearer_token_env_var": `"url": "http://a.test", "bearer_token_env_var": "hunter2"`,
		"sandboxEnabled":       `"command": "x", "sandboxEnabled": true`,
		"allowedTools":         `"command": "x", "allowedTools": []`,
		"disabeldTools":        `"command": "x", "disabeldTools": ["rm"]`,
		"headers":              `"command": "x", "headers": {"Authorization": "hunter2"}`,
		"tools":                `"command": "x", "tools": {"rm": {"enabled": false}}`,
		"includeTools":         `"command": "x", "enabledTools": ["a", "b"], "includeTools": ["a"]`,
	} {
		servers, warnings, err := load(t, `{"mcpServers": {"s": {"description": "d", "//": "c", "alwaysAllow": ["a"], `+members+`}}}`)
		equal(t, err, nil)
		equal(t, len(servers), 1)
		refused(t, errors.Join(warnings...), `MCP server "s": "`+key+`": not honoured`)
	}
	_, warnings, _ := load(t, `{"servers": {}, "sandbox": {"network": {}}, "misplaced": {"command": "x"}}`)
	refused(t, errors.Join(warnings...), `mcp.json: "misplaced", "sandbox": not honoured`)
}

func TestVariables(t *testing.T) {
	t.Setenv("REGION", "north")
	t.Setenv("EMPTY", "")
	t.Setenv("ODD", "~/${REGION}")
	home := must(os.UserHomeDir())
	for written, want := range map[string]string{
		"${REGION}/${env:REGION}": "north/north",
		"${REGION:-south}":        "north",
		"${NOT_SET:-http://a:1}":  "http://a:1",
		"${NOT_SET:-${REGION}}":   "north",
		"${NOT_SET:-}${EMPTY}":    "",
		"${EMPTY:-south}":         "south",
		"${ODD}":                  "~/${REGION}",
		"$${REGION} $REGION ${1}": "${REGION} $REGION ${1}",
		"${workspaceRoot}/a":      "${workspaceFolder}/a",
		"~":                       home,
		"~/a/~/b":                 home + "/a/~/b",
		"--root=~/a":              "--root=" + home + "/a",
		"${userHome}${/}a":        filepath.Join(home, "a"),
		"~1.2":                    "~1.2",
	} {
		file := strings.ReplaceAll(`{"servers": {
			"a": {"command": "x", "args": ["TEXT"], "cwd": "TEXT", "env": {"V": "TEXT"}},
			"b": {"url": "http://${REGION}.test", "headers": {"V": "TEXT"}}}}`, "TEXT", written)
		loadsAs(t, file, mcp.Servers{
			"a": {Command: "x", Args: []string{want}, Dir: want, Env: map[string]string{"V": want}},
			"b": {URL: "http://north.test", Headers: map[string]string{"V": want}},
		})
	}
	loadsAs(t, `{"servers": {"a": {"command": "~/x", "args": ["Zone:${ZONE}"], "env": {"ZONE": "${REGION}-b"}}}}`,
		mcp.Servers{"a": {Command: home + "/x", Args: []string{"Zone:north-b"}, Env: map[string]string{"ZONE": "north-b"}}})
}

func TestUnusableFile(t *testing.T) {
	for content, says := range map[string]string{
		"":                              "it is empty",
		"{\n\"mcpServers\": hunter2\n}": "line 2 is not valid JSON",
		`{"tools":{}}`:                  `{"mcpServers"`,
		"{\"servers\":\"\xe9\"}":        "save it as UTF-8",
	} {
		_, _, err := load(t, content)
		refused(t, err, says)
		contains(t, err.Error(), "mcp.json: ")
	}
	_, _, err := mcp.LoadServers(filepath.Join(t.TempDir(), "absent"))
	equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestUnusableServerStopsNoOther(t *testing.T) {
	t.Setenv("REFOLD_API_KEY", "hunter2")
	for entry, says := range map[string]string{
		`"hunter2"`:                        "it must be an object",
		`{}`:                               "it needs either",
		`{"command":31337}`:                `"command" must be a string`,
		`{"command":"x","args":"hunter2"}`: `"args" must be an array`,
		`{"command":"x","disabledTools":"hunter2"}`:            `"disabledTools" must be an array`,
		`{"command":"x","env":{"K":["hunter2"]}}`:              `"env" must be an object of strings`,
		`{"command":"x","url":"http://a.test"}`:                "it needs either",
		`{"command":"x","disabled":"yes"}`:                     "true or false",
		`{"command":"x","envFile":"hunter2.env"}`:              `"envFile" is not read`,
		`{"command":"x","timeout":"5m"}`:                       `"timeout" must be a number`,
		`{"command":"x","timeout":[31337]}`:                    `"timeout" must be a number`,
		`{"command":"x","timeout":-1}`:                         `"timeout" cannot be negative`,
		`{"command":"x","shared":"hunter2"}`:                   `"shared" must be true or false`,
		`{"command":"x","sameEffect":["hunter2"]}`:             `"sameEffect" must have the form`,
		`{"command":"x","sameEffect":{"pay":[]}}`:              "at least one argument",
		`{"type":"hunter2"}`:                                   `"type" must be`,
		`{"url":"me:hunter2@a.test"}`:                          "http or https",
		`{"url":"http://a.test","headers":{"K":"hunter2\nX"}}`: "one line",
		`{"command":"x","env":{"NOT_SET":"${NOT_SET}"}}`:       "NOT_SET is not set",
		`{"command":"x","args":["${env:NOT_SET}"]}`:            "NOT_SET is not set",
		`{"command":"x","env":{"K":"${input:token}"}}`:         "only an editor can fill in ${input:token}",
		`{"command":"x","env":{"K":"${REFOLD_API_KEY}"}}`:      "REFOLD_API_KEY is Refold's own",
	} {
		servers, skipped, err := load(t, `{"mcpServers":{"s":`+entry+`,"good":{"command":"x"}}}`)
		equal(t, err, nil)
		sameServers(t, servers, mcp.Servers{"good": {Command: "x"}})
		refused(t, errors.Join(skipped...), says)

		_, _, err = load(t, `{"mcpServers":{"s":`+entry+`}}`)
		refused(t, err, says)
		contains(t, err.Error(), `mcp.json: MCP server "s": `)
	}
}

func TestParseServers(t *testing.T) {
	sameServers(t, must(mcp.ParseServers(nil)), nil)
	sameServers(t, must(mcp.ParseServers([]byte(`{
		"a": {"transport": "stdio", "command": "x", "args": ["${HOME}"], "framing": "contentLength", "unknown": 1},
		"b": {"transport": "streamableHttp", "url": "http://b.test", "mode": "optional"}
	}`))), mcp.Servers{"a": {Command: "x", Args: []string{"${HOME}"}, ContentLength: true, Required: true}, "b": {URL: "http://b.test"}})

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
		_, err := mcp.ParseServers([]byte(data))
		refused(t, err, says)
	}
}

func TestGoValuesAreChecked(t *testing.T) {
	_, err := mcp.New(only(mcp.Server{}))
	refused(t, err, `server "s"`)
	_, err = must(mcp.New(only(mcp.Server{Command: "x"}))).With(mcp.Servers{"s": {Command: "y"}})
	equal(t, errors.Is(err, mcp.ErrNameTaken), true)
}
