package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"github.com/refold/refold/host"
)

// proxy is the least that a Go service does between a chat model and an AG-UI client: it decodes
// each chunk, encodes an event, and flushes. It keeps its connections to the model.
type proxy struct {
	modelURL string
	client   *http.Client
	// store is called where a durable server must wait for its store: before the model is called, and before a message begins.
	store func(thread, text string) error
}

func newProxy(order serverOrder) (http.Handler, error) {
	return proxy{order.ModelURL, keepingClient(), func(_, _ string) error { return nil }}, nil
}

// newSyncingProxy makes the syncs that must come before a first token, and does nothing else that a store does.
func newSyncingProxy(order serverOrder) (http.Handler, error) {
	store := func(thread, text string) error { return appendDurably(filepath.Join(order.Dir, thread), text) }
	return proxy{order.ModelURL, keepingClient(), store}, nil
}

// appendDurably also syncs the directory, if the file is new.
func appendDurably(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, os.ErrNotExist) {
		file, err = createDurably(path)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Sync(), file.Close())
}

func createDurably(path string) (*os.File, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	return file, errors.Join(err, dir.Sync(), dir.Close())
}

// keepingClient keeps a connection for each stream.
func keepingClient() *http.Client {
	return &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}
}

type proxyEvent struct {
	Type      string `json:"type"`
	ThreadID  string `json:"threadId,omitzero"`
	RunID     string `json:"runId,omitzero"`
	MessageID string `json:"messageId,omitzero"`
	Delta     string `json:"delta,omitzero"`
}

func (p proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := p.serveRun(w, r); err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
}

func (p proxy) serveRun(w http.ResponseWriter, r *http.Request) error {
	var input runInput
	if err := json.NewDecoder(r.Body).Decode(&input); err != nil {
		return err
	}
	if err := p.store(input.ThreadID, input.Messages[len(input.Messages)-1].Content); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/event-stream")
	controller := http.NewResponseController(w)
	send := func(e proxyEvent) {
		data, _ := json.Marshal(e) // It holds only strings.
		_, _ = fmt.Fprintf(w, "data: %s\n\n", data)
		_ = controller.Flush() // A client that has left ends the request's context, and so the reply.
	}
	send(proxyEvent{Type: "RUN_STARTED", ThreadID: input.ThreadID, RunID: input.RunID})

	reply, err := post(r.Context(), p.client, p.modelURL+"/chat/completions", object{"model": "paced", "stream": true, "messages": input.Messages})
	if err != nil {
		return err
	}
	defer func() { _ = reply.Close() }()
	message := host.NewID().String()
	if err := p.store(input.ThreadID, message); err != nil {
		return err
	}
	send(proxyEvent{Type: "TEXT_MESSAGE_START", MessageID: message})
	if err := readChatText(reply, func(text string) { send(proxyEvent{Type: "TEXT_MESSAGE_CONTENT", MessageID: message, Delta: text}) }); err != nil {
		return err
	}
	send(proxyEvent{Type: "TEXT_MESSAGE_END", MessageID: message})
	send(proxyEvent{Type: "RUN_FINISHED", ThreadID: input.ThreadID, RunID: input.RunID})
	return nil
}

func readChatText(reply io.Reader, onText func(string)) error {
	lines := bufio.NewScanner(reply)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isData || string(data) == "[DONE]" {
			continue
		}
		var chunk struct {
			Choices []struct {
				Delta struct {
					Content string `json:"content"`
				} `json:"delta"`
			} `json:"choices"`
		}
		if err := json.Unmarshal(data, &chunk); err != nil {
			return err
		}
		if len(chunk.Choices) > 0 && chunk.Choices[0].Delta.Content != "" {
			onText(chunk.Choices[0].Delta.Content)
		}
	}
	return lines.Err()
}

// post sends a JSON document, and returns the body of a successful response.
func post(ctx context.Context, client *http.Client, url string, document any) (io.ReadCloser, error) {
	body, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		answer, err := io.ReadAll(response.Body)
		return nil, errors.Join(fmt.Errorf("%s: %s: %s", url, response.Status, answer), err, response.Body.Close())
	}
	return response.Body, nil
}
