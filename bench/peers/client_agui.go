package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

// aguiClient speaks AG-UI over loopback. It names a session by its thread.
type aguiClient struct {
	host   *host.Host
	server *httptest.Server
}

func connectAGUI(h *host.Host, _ storage) (client, error) {
	oneTenant := func(*http.Request) (host.Labels, error) { return host.Labels{"tenant": "north"}, nil }
	handler, err := agui.New(h, agui.Config{Labels: oneTenant})
	if err != nil {
		return nil, err
	}
	return aguiClient{h, httptest.NewServer(handler)}, nil
}

func (c aguiClient) request(method, path string, body []byte) (answer []byte, err error) {
	request, err := http.NewRequestWithContext(context.Background(), method, c.server.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.server.Client().Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, response.Body.Close()) }()
	answer, err = io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

func (c aguiClient) start(prompt string) (string, error) {
	thread := host.NewID().String()
	return thread, c.turn(thread, prompt)
}

func (c aguiClient) turn(thread, prompt string) error {
	message := object{"id": host.NewID(), "role": "user", "content": prompt}
	body, err := json.Marshal(object{"threadId": thread, "runId": host.NewID(), "messages": []object{message}})
	if err != nil {
		return err
	}
	events, err := c.request(http.MethodPost, "/agui", body)
	if err == nil && !bytes.Contains(events, []byte("RUN_FINISHED")) {
		return fmt.Errorf("the run did not finish: %.300s", events)
	}
	return err
}

func (c aguiClient) history(thread string) (int, error) {
	messages, err := c.request(http.MethodGet, "/agui/"+thread, nil)
	return bytes.Count(messages, []byte(marker)), err
}

func (c aguiClient) erase(thread string) error {
	_, err := c.request(http.MethodDelete, "/agui/"+thread, nil)
	return err
}

func (aguiClient) list() error       { return errors.ErrUnsupported }
func (aguiClient) fork(string) error { return errors.ErrUnsupported }

func (c aguiClient) close() error {
	c.server.Close()
	return c.host.Close(context.Background())
}
