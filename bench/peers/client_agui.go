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

func oneTenant(*http.Request) (host.Labels, error) { return host.Labels{"tenant": "north"}, nil }

func connectAGUI(h *host.Host, _ storage) (client, error) { return newAGUIClient(h) }

func newAGUIClient(h *host.Host) (aguiClient, error) {
	handler, err := agui.New(h, agui.Config{Labels: oneTenant})
	if err != nil {
		return aguiClient{}, err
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

// run posts one run of a thread, and returns the data of its RUN_FINISHED event.
func (c aguiClient) run(thread string, input object) (finished []byte, err error) {
	input["threadId"] = thread
	input["runId"] = host.NewID()
	body, err := json.Marshal(input)
	if err != nil {
		return nil, err
	}
	events, err := c.request(http.MethodPost, "/agui", body)
	if err != nil {
		return nil, err
	}
	start := bytes.LastIndex(events, []byte(`{"type":"RUN_FINISHED"`))
	if start < 0 {
		return nil, fmt.Errorf("the run did not finish: %.300s", events)
	}
	return events[start:], nil
}

func userMessage(prompt string) object {
	return object{"messages": []object{{"id": host.NewID(), "role": "user", "content": prompt}}}
}

func (c aguiClient) turn(thread, prompt string) error {
	_, err := c.run(thread, userMessage(prompt))
	return err
}

func (c aguiClient) approvedTurn(thread, prompt string) error {
	data, err := c.run(thread, userMessage(prompt))
	if err != nil {
		return err
	}
	var finished struct {
		Outcome struct{ Interrupts []struct{ ID string } }
	}
	if err := json.Unmarshal(data, &finished); err != nil {
		return err
	}
	if len(finished.Outcome.Interrupts) == 0 {
		return errNoApproval
	}
	approval := object{"interruptId": finished.Outcome.Interrupts[0].ID, "status": "resolved", "payload": object{"approved": true}}
	_, err = c.run(thread, object{"resume": []object{approval}})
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

func (aguiClient) compact(string) error { return errors.ErrUnsupported }
func (aguiClient) list() error          { return errors.ErrUnsupported }
func (aguiClient) fork(string) error    { return errors.ErrUnsupported }

func (c aguiClient) close() error {
	c.server.Close()
	return c.host.Close(context.Background())
}
