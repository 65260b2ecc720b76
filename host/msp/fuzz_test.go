package msp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/refold/refold/bench/sim/budget"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/echo"
)

const (
	fuzzSession = "11111111-1111-7111-8111-111111111111"
	fuzzTurn    = "22222222-2222-7222-8222-222222222222"

	// fuzzOpening leaves a session with one turn, so that mutations reach past the handshake.
	fuzzOpening = `{"jsonrpc":"2.0","id":"a","method":"initialize","params":{"clientInfo":{"name":"fuzz"}}}
{"jsonrpc":"2.0","method":"initialized"}
{"jsonrpc":"2.0","id":"b","method":"session/start","params":{"commandId":"` + fuzzSession + `","sessionId":"` + fuzzSession + `"}}
{"jsonrpc":"2.0","id":"c","method":"turn/start","params":{"commandId":"` + fuzzTurn + `","sessionId":"` + fuzzSession + `","input":[{"type":"text","text":"hi"}]}}
`
	// fuzzClosing must be answered whatever came before it.
	fuzzClosing = "\n" + `{"jsonrpc":"2.0","id":"last","method":"model/list"}` + "\n"
)

// fuzzRequests are a method and its parameters beside the session and the command id.
var fuzzRequests = [][2]string{
	{"session/start", `"approvalMode":"denyUnmatched","workspaceRoot":"/w","config":{"plugins":{"rlm":{"dialect":"typescript"}}}`},
	{"session/resume", `"history":"snapshot"`},
	{"session/resume", `"cursor":"v1:` + fuzzSession + `:0000000000000007"`},
	{"session/fork", `"excludeItems":false`},
	{"session/read", `"excludeItems":false`},
	{"session/list", `"limit":1,"filter":{}`},
	{"session/rename", `"name":"n"`},
	{"session/compact", `"turnId":"` + fuzzTurn + `"`},
	{"session/setModel", `"model":{"modelId":"m"}`},
	{"session/setReasoningEffort", `"reasoningEffort":"low"`},
	{"session/setApprovalMode", `"mode":"allowAll"`},
	{"session/setRlmConfigIfUnset", `"config":{"termination":{"kind":"finishRequired","schema":{"type":"integer","maximum":1e3}}}`},
	{"turn/start", `"ifBusy":"replace","input":[{"type":"image","mediaType":"image/png","base64Data":"AA=="}]`},
	{"turn/steer", `"expectedTurnId":"` + fuzzTurn + `","input":[{"type":"text","text":"\u2028"}]`},
	{"turn/interrupt", `"retract":true`},
	{"turn/cancel", `"turnId":"` + fuzzTurn + `"`},
	{"turn/unqueue", `"turnId":"` + fuzzTurn + `"`},
	{"approval/decide", `"approvalId":"` + fuzzTurn + `","choiceId":"abort","requirementId":{"approvalId":"` + fuzzTurn + `"}`},
	{"approval/listPending", `"x":[[]]`},
	{"userInput/answer", `"userInputId":"` + fuzzTurn + `","answers":[{"questionId":"q","freeText":"a"}]`},
	{"userInput/cancel", `"userInputId":"` + fuzzTurn + `"`},
	{"view/page", `"limit":2,"direction":"backward"`},
	{"view/page", `"limit":2,"anchor":"latestCompaction"`},
	{"view/subscribe", `"after":"v1:` + fuzzSession + `:0000000000000000"`},
	{"view/unsubscribe", `"x":null`},
	{"item/readOutput", `"itemId":"` + fuzzTurn + `","outputRef":"8.text","offsetBytes":1`},
}

type fuzzFrame struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  string          `json:"method"`
	Error   struct {
		Data struct{ Kind string }
	}
}

// FuzzServe sends any bytes to a server. It must go on answering, send only
// well-formed frames, blame none of it on itself, and leave logs that verify.
func FuzzServe(f *testing.F) {
	var all []byte
	for i, request := range fuzzRequests {
		line := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":{"sessionId":%q,"commandId":"33333333-3333-7333-8333-%012d",%s}}`+"\n",
			i, request[0], fuzzSession, i, request[1])
		f.Add(line)
		all = append(all, line...)
	}
	f.Add(all)

	f.Fuzz(func(t *testing.T, input []byte) {
		store, err := disk.New(t.TempDir(), disk.Options{})
		if err != nil {
			t.Fatal(err)
		}
		h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
		if err != nil {
			t.Fatal(err)
		}
		var output bytes.Buffer
		budget.Check(t, len(input), func() {
			stream := io.MultiReader(strings.NewReader(fuzzOpening), bytes.NewReader(input), strings.NewReader(fuzzClosing))
			err = msp.Serve(context.Background(), h, stream, &output, msp.Options{})
		})
		if err != nil {
			t.Fatal(err)
		}
		fuzzCheckOutput(t, output.Bytes())

		sessions, err := store.List(t.Context())
		for _, id := range sessions {
			if err == nil {
				_, err = h.Verify(t.Context(), id)
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func fuzzCheckOutput(t *testing.T, output []byte) {
	t.Helper()
	answered := map[string]bool{}
	for line := range bytes.Lines(output) {
		var frame fuzzFrame
		if err := json.Unmarshal(line, &frame); err != nil || frame.Version != "2.0" || bytes.ContainsAny(line, "\r\u2028\u2029") {
			t.Fatalf("the server sent a malformed frame (%v): %q", err, line)
		}
		if frame.Error.Data.Kind == "internal" {
			t.Fatalf("the server failed: %s", line)
		}
		if frame.Method == "" {
			answered[string(frame.ID)] = true
		}
	}
	for _, id := range []string{`"a"`, `"b"`, `"c"`, `"last"`} {
		if !answered[id] {
			t.Fatalf("request %s was not answered:\n%s", id, output)
		}
	}
}
