package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
	"github.com/refold/refold/host/runner/agent/openai"
)

func TestOllamasWindowIsKnownBeforeTheFirstRequest(t *testing.T) {
	var loads atomic.Int64
	routes := http.NewServeMux()
	routes.Handle("GET /v1/models", mock.Answers(http.StatusOK, `{"data":[{"id":"small:latest"}]}`))
	routes.HandleFunc("GET /api/ps", func(w http.ResponseWriter, _ *http.Request) {
		if loads.Load() == 0 {
			fmt.Fprint(w, `{"models":[{"name":"large:latest","context_length":9}]}`)
			return
		}
		fmt.Fprint(w, `{"models":[{"name":"small:latest","context_length":4096}]}`)
	})
	routes.HandleFunc("POST /api/generate", func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Model, Prompt string }
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil || request.Model != "small" || request.Prompt != "" {
			http.Error(w, `{"error":"model not found"}`, http.StatusNotFound)
			return
		}
		loads.Add(1)
		fmt.Fprint(w, `{"model":"small","response":"","done":true,"done_reason":"load"}`)
	})
	server := httptest.NewServer(routes)
	defer server.Close()

	model := openai.Chat(openai.Config{URL: server.URL + "/v1"}).(agent.WindowReporter)
	mock.Equal(t, model.ContextWindow(t.Context(), "missing"), 0)
	mock.Equal(t, model.ContextWindow(t.Context(), "small"), 4096)
	mock.Equal(t, model.ContextWindow(t.Context(), "small"), 4096)
	mock.Equal(t, loads.Load(), 1)
}
