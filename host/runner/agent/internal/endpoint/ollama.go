package endpoint

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"time"
)

// Ollama's own routes lie beside /v1.
const (
	ollamaLoadedPath   = "../api/ps"
	ollamaGeneratePath = "../api/generate"

	// ollamaLoadTimeout is also how long Ollama itself waits for a model to load.
	ollamaLoadTimeout = 5 * time.Minute
)

// ollamaWindow returns a model's window if the server is Ollama, or else zero, and says how long that holds.
//
// Ollama silently drops the start of a request that is too long, and reports a window
// only for a model that is loaded. So the model is loaded before its first request.
func (c *Client) ollamaWindow(ctx context.Context, model string) (window int64, lifetime time.Duration) {
	window, isOllama := c.loadedWindow(ctx, model)
	if window > 0 || !isOllama {
		return window, limitsLifetime
	}
	if err := c.loadOllamaModel(ctx, model); err != nil {
		return 0, 0 // The model call will report the cause, or load the model after all.
	}
	window, _ = c.loadedWindow(ctx, model)
	if window == 0 {
		return 0, noAnswerLifetime
	}
	return window, limitsLifetime
}

// loadedWindow returns the window of a model that Ollama has loaded, or zero.
func (c *Client) loadedWindow(ctx context.Context, model string) (window int64, isOllama bool) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var loaded struct {
		Models []struct {
			Name   string `json:"name"`
			Window int64  `json:"context_length"`
		} `json:"models"`
	}
	if err := c.get(ctx, ollamaLoadedPath, nil, &loaded); err != nil {
		return 0, false
	}
	for _, entry := range loaded.Models {
		if strings.EqualFold(entry.Name, model) || strings.EqualFold(entry.Name, model+":latest") {
			return max(0, entry.Window), true
		}
	}
	return 0, loaded.Models != nil
}

// loadOllamaModel sends a request without a prompt, which Ollama answers once the model is in memory.
func (c *Client) loadOllamaModel(ctx context.Context, model string) error {
	ctx, cancel := context.WithTimeout(ctx, ollamaLoadTimeout)
	defer cancel()
	request, err := c.newRequest(ctx, http.MethodPost, ollamaGeneratePath)
	if err != nil {
		return err
	}
	body := encode(map[string]string{"model": model})
	request.Header.Set("Content-Type", "application/json")
	request.ContentLength = int64(len(body))
	request.Body = io.NopCloser(bytes.NewReader(body))
	response, err := c.send(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Close() }()
	_, err = io.Copy(io.Discard, response)
	return err
}
