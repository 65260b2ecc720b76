package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheOfficialACPClientDrivesTheBuiltBinary(t *testing.T) {
	t.Parallel()
	runNodeTests(t, "acp", "acp.test.mjs")
}

func TestAnEditorsSessionsGetTheInstructionsAndTheWorkspace(t *testing.T) {
	home, endpoint := t.TempDir(), newChatEndpoint(t)
	if err := os.WriteFile(filepath.Join(home, "rules.md"), []byte("Be brief."), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := refold(t, home, "acp", "--base-url", endpoint.url, "--model", "m", "--instructions", "rules.md")
	input := must(cmd.StdinPipe())
	output := start(t, cmd, cmd.StdoutPipe)
	defer input.Close()

	fmt.Fprintf(input, `{"jsonrpc":"2.0","id":1,"method":"session/new","params":{"cwd":%q,"mcpServers":[]}}`+"\n", home)
	session := output.until(`"sessionId":"([0-9a-f-]{36})"`)
	fmt.Fprintf(input, `{"jsonrpc":"2.0","id":2,"method":"session/prompt","params":{"sessionId":%q,"prompt":[{"type":"text","text":"hello"}]}}`+"\n", session)
	output.until("end_turn")
	if request := endpoint.lastRequest(); !strings.Contains(request, "Be brief.") || !strings.Contains(request, home) {
		t.Errorf("the model was sent %s", request)
	}
}
