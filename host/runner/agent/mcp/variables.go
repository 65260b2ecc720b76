package mcp

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/refold/refold/host/runner/agent/secret"
)

var (
	// reference matches ${...}, with one level of braces inside it, and its escaped form $${...}.
	reference = regexp.MustCompile(`\$?\$\{(?:[^{}]|\{[^{}]*\})*\}`)
	// environmentReference matches what is between the braces of ${NAME}, ${env:NAME} and ${NAME:-default}.
	environmentReference = regexp.MustCompile(`(?s)^(?:env:)?([A-Za-z_]\w*)(:-(.*))?$`)
	// editorReference matches the variables whose values only an editor has.
	editorReference = regexp.MustCompile(`^(?:input|config|command|workspaceFolder):[\w.-]+$`)
	// homePrefix matches a ~ that starts a path, alone or as the value of a flag.
	homePrefix = regexp.MustCompile(`^(?:--?[\w-]+=)?(~)(?:$|[/\\])`)
)

// expandVariables replaces the variables in a server from a file. It keeps those of the workspace, which differs by session.
func expandVariables(server Server) (Server, error) {
	var fromHost expander
	env := mapValues(server.Env, fromHost.expand)

	// The other settings see the server's own variables too, as launchers such as mcp-remote expect.
	fromBoth := expander{serverEnv: env}
	server.Env = nil
	server = server.mapTexts(fromBoth.expand)
	server.Env = env
	return server, cmp.Or(fromHost.err, fromBoth.err)
}

// expander replaces variables, and keeps the first error that it meets.
type expander struct {
	serverEnv map[string]string
	err       error
}

func (e *expander) expand(text string) string {
	if match := homePrefix.FindStringSubmatchIndex(text); match != nil {
		text = text[:match[2]] + "${userHome}" + text[match[3]:]
	}
	return reference.ReplaceAllStringFunc(text, func(written string) string {
		value, err := e.valueOf(written)
		e.err = cmp.Or(e.err, err)
		return value
	})
}

func (e *expander) valueOf(written string) (string, error) {
	if strings.HasPrefix(written, "$$") {
		return written[1:], nil
	}
	switch written {
	case workspaceVariable, workspaceNameVariable:
		return written, nil
	case "${workspaceRoot}":
		return workspaceVariable, nil
	case "${userHome}":
		return os.UserHomeDir()
	case "${pathSeparator}", "${/}":
		return string(os.PathSeparator), nil
	}
	inner := written[len("${") : len(written)-len("}")]
	if match := environmentReference.FindStringSubmatch(inner); match != nil {
		return e.lookUp(match[1], match[2] != "", match[3])
	}
	if editorReference.MatchString(inner) {
		return "", fmt.Errorf("only an editor can fill in %.100s: put the value in an environment variable, and write ${NAME}", written)
	}
	return written, nil // such as a shell's ${1}
}

func (e *expander) lookUp(name string, hasDefault bool, fallback string) (string, error) {
	if secret.IsOwnVariable(name) {
		return "", fmt.Errorf("%s is Refold's own, and no server is given it: export the value under another name", name)
	}
	value, isSet := e.serverEnv[name]
	if !isSet {
		value, isSet = os.LookupEnv(name)
	}
	if hasDefault && value == "" {
		return e.expand(fallback), nil
	}
	if !isSet {
		return "", fmt.Errorf("the variable %[1]s is not set: export it, or give a default as in ${%[1]s:-value}", name)
	}
	return value, nil
}
