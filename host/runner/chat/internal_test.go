package chat

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestCallFragments(t *testing.T) {
	// Each fragment is index, id, name and arguments. Both calls must come out whole.
	for name, fragments := range map[string][][4]string{
		"interleaved":        {{"0", "a", "f", `{"x"`}, {"1", "b", "g", ""}, {"0", "", "", `:1}`}, {"1", "", "", `{}`}},
		"no index":           {{"null", "a", "f", `{"x"`}, {"null", "", "", `:1}`}, {"null", "b", "g", `{}`}},
		"one index, by id":   {{"0", "a", "f", `{"x"`}, {"0", "b", "g", `{}`}, {"0", "a", "", `:1}`}},
		"one id, by index":   {{"0", "a", "f", `{"x":1}`}, {"1", "a", "g", `{}`}},
		"neither":            {{"0", "", "f", `{"x":1}`}, {"0", "", "g", `{}`}},
		"header repeated":    {{"0", "a", "f", `{"x"`}, {"0", "a", "f", `:1}`}, {"0", "a", "f", ""}, {"1", "b", "g", `{}`}},
		"fresh id each time": {{"0", "a", "f", `{"x"`}, {"0", "b", "", `:1}`}, {"1", "c", "g", `{}`}},
		"late name":          {{"0", "a", "", `{"x"`}, {"0", "", "f", `:1}`}, {"1", "b", "g", `{}`}},
	} {
		var deltas []string
		for _, f := range fragments {
			args, _ := json.Marshal(f[3])
			deltas = append(deltas, `{"index":`+f[0]+`,"id":"`+f[1]+`","function":{"name":"`+f[2]+`","arguments":`+string(args)+`}}`)
		}
		if got := assemble(t, deltas...); got != `f{"x":1} g{}` {
			t.Errorf("%s: got %s", name, got)
		}
	}
	const bare = `{"function":{"name":"f","arguments":{"x":1}}}`
	if got := assemble(t, bare, bare); got != `f{"x":1} f{"x":1}` {
		t.Errorf("one tool twice, with arguments as objects: got %s", got)
	}
}

func assemble(t *testing.T, deltas ...string) string {
	var calls draftCalls
	for _, text := range deltas {
		var d callDelta
		if err := json.Unmarshal([]byte(text), &d); err != nil {
			t.Fatal(err)
		}
		calls.add(d)
	}
	var whole []string
	for _, call := range calls {
		whole = append(whole, call.name+string(call.args))
	}
	return strings.Join(whole, " ")
}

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

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	in := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for header, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.5": time.Second / 2, "99999999999999999999": time.Minute,
		in(9 * time.Second): 9 * time.Second, in(time.Hour): time.Minute, in(-time.Hour): 0,
		"": 0, "-1": 0, "NaN": 0, "soon": 0,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("retryAfter(%q) = %v, want %v", header, got, want)
		}
	}
}

func TestNest(t *testing.T) {
	for schema, want := range map[string]string{
		``:                             `{}`,
		`true`:                         `{}`,
		`{"maximum":9007199254740993}`: `{"maximum":9007199254740993}`,
		`{"items":{"$ref":"#"}}`:       `{"items":{"$ref":"#/v"}}`,
		`{"const":{"$ref":"#/x"}}`:     `{"const":{"$ref":"#/x"}}`,
		`{"$ref":"#anchor"}`:           `{"$ref":"#anchor"}`,
		`{"properties":{"const":{"anyOf":[{"$ref":"#/$defs/x"}]}}}`: `{"properties":{"const":{"anyOf":[{"$ref":"#/v/$defs/x"}]}}}`,
		`{"$id":"urn:a","$schema":"s","$ref":"urn:a#/$defs/x"}`:     `{"$ref":"#/v/$defs/x"}`,
		`{"items":{"$id":"urn:b","$ref":"#/x"}}`:                    `{"items":{"$id":"urn:b","$ref":"#/x"}}`,
	} {
		if got, _ := json.Marshal(nest(json.RawMessage(schema), "#/v")); string(got) != want {
			t.Errorf("nest(%s) = %s, want %s", schema, got, want)
		}
	}
}
