package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// ToolFlood is one ephemeral session whose turns each call a tool several times, for large results.
type ToolFlood struct {
	Limit       int64 // --memory-limit
	Turns       int
	Calls       int // in each turn
	ResultBytes int
}

// Allowance returns what the process must stay under, which is the same as for prompts.
func (f ToolFlood) Allowance() int64 { return Flood{Limit: f.Limit}.Allowance() }

// FloodTools plays f to refold serve --no-session-log, from a model and an MCP server on loopback.
func (b Binary) FloodTools(f ToolFlood) (memory Memory, err error) {
	var calls atomic.Int64
	mux := http.NewServeMux()
	mux.Handle("/mcp", f.toolServer(&calls))
	mux.HandleFunc("POST /v1/chat/completions", f.complete)
	endpoint := httptest.NewServer(mux)
	defer endpoint.Close()
	config := filepath.Join(filepath.Dir(string(b)), "mcp.json")
	if err := os.WriteFile(config, fmt.Appendf(nil, `{"mcpServers":{"files":{"url":"%s/mcp"}}}`, endpoint.URL), 0o600); err != nil {
		return memory, err
	}

	flags := []string{
		"--no-session-log", "--memory-limit", fmt.Sprint(f.Limit),
		"--base-url", endpoint.URL + "/v1", "--model", "flood", "--mcp-config", config, "--allow", "files__read",
	}
	err = b.serve(flags, func(s *server) error {
		session, err := s.start()
		for turn := 0; turn < f.Turns && err == nil; turn++ {
			_, err = s.startTurn(session, "read the files")
			if err == nil {
				err = s.awaitTurnEnd()
			}
		}
		if err != nil {
			return err
		}
		memory, err = s.memory()
		return err
	})
	if want := int64(f.Turns * f.Calls); calls.Load() != want {
		err = errors.Join(err, fmt.Errorf("the tool was called %d times, want %d", calls.Load(), want))
	}
	return memory, err
}

func (f ToolFlood) toolServer(calls *atomic.Int64) http.Handler {
	result := prose(f.ResultBytes)
	server := mcp.NewServer(&mcp.Implementation{Name: "files"}, nil)
	tool := &mcp.Tool{Name: "read", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
	mcp.AddTool(server, tool, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		calls.Add(1)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: result}}}, nil, nil
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

// complete answers a prompt with calls, and their results or a request for a summary with text.
func (f ToolFlood) complete(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Messages []struct{ Role string }
		Tools    []struct{}
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Messages) == 0 {
		http.Error(w, "the request has no messages", http.StatusBadRequest)
		return
	}
	delta, finish := `{"content":"done"}`, "stop"
	if len(request.Tools) > 0 && request.Messages[len(request.Messages)-1].Role == "user" {
		calls := make([]string, f.Calls)
		for i := range calls {
			calls[i] = fmt.Sprintf(`{"index":%d,"id":"call%05[1]d","type":"function","function":{"name":"files__read","arguments":"{}"}}`, i)
		}
		delta = `{"tool_calls":[` + strings.Join(calls, ",") + `]}`
		finish = "tool_calls"
	}
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, `data: {"choices":[{"delta":%s,"finish_reason":%q}]}`+"\n\ndata: [DONE]\n\n", delta, finish)
}
