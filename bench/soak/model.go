package soak

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// maxModelDelay is the longest pause in the middle of a reply.
const maxModelDelay = 5 * time.Millisecond

// chatRequest is what the model reads of a Chat Completions request.
type chatRequest struct {
	Tools    []struct{}    `json:"tools"`
	Messages []chatMessage `json:"messages"`
}

type chatMessage struct {
	Role    string     `json:"role"`
	Content string     `json:"content"`
	Calls   []chatCall `json:"tool_calls"`
	CallID  string     `json:"tool_call_id"`
}

type chatCall struct {
	Index    int          `json:"index"`
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// newModel returns a Chat Completions endpoint that calls tools at random, and answers once it has their results.
func newModel() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var request chatRequest
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil || len(request.Messages) == 0 {
			http.Error(w, "this is no chat request", http.StatusBadRequest)
			return
		}
		streamReply(w, request.nextCalls())
	})
	return mux
}

func (r *chatRequest) nextCalls() (calls []chatCall) {
	var functions []chatFunction
	switch {
	case len(r.Tools) == 0: // It asks for a summary.
	case r.Messages[len(r.Messages)-1].Role == "tool":
		functions = r.failedPayments()
	default:
		for range rand.N(4) {
			tool := []string{lookTool, lookTool, lookTool, putTool, putTool, payTool, payTool, payTool, refundTool}[rand.N(9)]
			functions = append(functions, chatFunction{serverName + "__" + tool, fmt.Sprintf(`{"token":%q}`, newID())})
		}
	}
	for i, function := range functions {
		calls = append(calls, chatCall{Index: i, ID: newID(), Type: "function", Function: function})
	}
	return calls
}

// failedPayments returns the payments of the last reply that gave no result. The model tries
// each once more, whatever it was told, so only the host can keep it from paying twice.
func (r *chatRequest) failedPayments() (failed []chatFunction) {
	var last []chatCall
	tries, results := map[chatFunction]int{}, map[string]string{}
	for _, message := range r.Messages {
		results[message.CallID] = message.Content
		for _, call := range message.Calls {
			tries[call.Function]++
			last = message.Calls
		}
	}
	for _, call := range last {
		if strings.HasSuffix(call.Function.Name, payTool) && results[call.ID] != toolResult && tries[call.Function] == 1 {
			failed = append(failed, call.Function)
		}
	}
	return failed
}

// streamReply takes no notice of errors, since its host may be killed at any time.
func streamReply(w http.ResponseWriter, calls []chatCall) {
	send := func(choice params) {
		chunk, _ := json.Marshal(params{"choices": []params{choice}})
		_, _ = fmt.Fprintf(w, "data: %s\n\n", chunk)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send(params{"delta": params{"role": "assistant", "content": "Very well."}})
	_ = http.NewResponseController(w).Flush()
	time.Sleep(rand.N(maxModelDelay))
	if len(calls) > 0 {
		send(params{"delta": params{"tool_calls": calls}, "finish_reason": "tool_calls"})
	} else {
		send(params{"delta": params{}, "finish_reason": "stop"})
	}
	_, _ = fmt.Fprint(w, "data: [DONE]\n\n")
}
