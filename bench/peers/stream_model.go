package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

// token is what the model says each time. Nothing else in a stream holds a tokenMark, so a client can count tokens without decoding.
const (
	tokenMark = "!"
	token     = " word" + tokenMark
)

// The events have the members that OpenAI's have, since a server must scan them all.
const (
	chatEvent = `data: {"id":"chatcmpl-C4fG7hJ9kL2mN5pQ8rS1tU3vW6xYz","object":"chat.completion.chunk","created":1760000000,"model":"paced",` +
		`"service_tier":"default","system_fingerprint":"fp_3b1c9d7e20","choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s}],"usage":%s}` + "\n\n"
	responsesEvent = "event: %[1]s\n" + `data: {"type":"%[1]s","sequence_number":1,%[2]s}` + "\n\n"
	responsesItem  = `{"id":"msg_68af4030592c81938ec0a5fbab4a3e9f05438e46b5f69a3b","type":"message","role":"assistant","content":[%s]}`
)

// modelScript is the events of one reply.
type modelScript struct{ opening, token, closing string }

func chatScript(tokens int) modelScript {
	usage := fmt.Sprintf(`{"prompt_tokens":100,"completion_tokens":%d,"total_tokens":%d}`, tokens, 100+tokens)
	return modelScript{
		opening: fmt.Sprintf(chatEvent, `{"role":"assistant","content":"","refusal":null}`, "null", "null"),
		token:   fmt.Sprintf(chatEvent, `{"content":"`+token+`"}`, "null", "null"),
		closing: fmt.Sprintf(chatEvent, `{}`, `"stop"`, usage) + "data: [DONE]\n\n",
	}
}

func responsesScript(tokens int) modelScript {
	event := func(kind, members string) string { return fmt.Sprintf(responsesEvent, "response."+kind, members) }
	message := fmt.Sprintf(responsesItem, `{"type":"output_text","text":"`+strings.Repeat(token, tokens)+`"}`)
	usage := fmt.Sprintf(`{"input_tokens":100,"output_tokens":%d,"total_tokens":%d}`, tokens, 100+tokens)
	return modelScript{
		opening: event("created", `"response":{"id":"resp","model":"paced","output":[]}`) +
			event("output_item.added", `"output_index":0,"item":`+fmt.Sprintf(responsesItem, "")),
		token: event("output_text.delta",
			`"item_id":"msg_68af4030592c81938ec0a5fbab4a3e9f05438e46b5f69a3b","output_index":0,"content_index":0,"delta":"`+token+`","logprobs":[]`),
		closing: event("output_item.done", `"output_index":0,"item":`+message) +
			event("completed", `"response":{"id":"resp","model":"paced","status":"completed","output":[`+message+`],"usage":`+usage+`}`),
	}
}

// tokenInterval makes 40 tokens a second.
const tokenInterval = 25 * time.Millisecond

// startPacedModel serves the chat and Responses APIs. Each reply has that many tokens, of which the first comes at once.
func startPacedModel(tokens int) *httptest.Server {
	mux := http.NewServeMux()
	mux.Handle("POST /chat/completions", pacedReply{chatScript(tokens), tokens})
	mux.Handle("POST /responses", pacedReply{responsesScript(tokens), tokens})
	return httptest.NewServer(mux)
}

type pacedReply struct {
	script modelScript
	tokens int
}

// ServeHTTP does not make up for a delay, so on an overloaded machine a reply takes longer.
func (p pacedReply) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, p.script.opening) // A failure shows at the next flush.
	controller := http.NewResponseController(w)
	ticker := time.NewTicker(tokenInterval)
	defer ticker.Stop()
	for range p.tokens {
		_, _ = io.WriteString(w, p.script.token)
		if controller.Flush() != nil {
			return
		}
		<-ticker.C
	}
	_, _ = io.WriteString(w, p.script.closing)
}
