package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
)

// ACP is a frontend that speaks the Agent Client Protocol over a pair of the system's pipes.
// Its client does little more than decode each frame, because it shares the cores with the server.
func ACP(h *host.Host) (Frontend, error) {
	serverIn, clientOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	clientIn, serverOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	c := &acpClient{out: clientOut, served: make(chan error, 1), ended: make(chan struct{})}
	go func() {
		defer serverIn.Close()
		defer serverOut.Close()
		c.served <- acp.Serve(context.Background(), h, serverIn, serverOut, acp.Options{})
	}()
	go c.receive(clientIn)
	_, err = c.call("initialize", map[string]int{"protocolVersion": 1})
	return c, err
}

type acpClient struct {
	out     *os.File
	lastID  atomic.Int64
	waiting sync.Map // from a request's id to its chan acpFrame
	served  chan error
	ended   chan struct{} // closed when the server's output ends
}

type acpFrame struct {
	ID     int64
	Result acpResult
	Error  json.RawMessage
}

type acpResult struct{ SessionID, StopReason string }

func (c *acpClient) receive(in *os.File) {
	defer close(c.ended)
	defer in.Close()
	decoder := json.NewDecoder(in)
	for {
		var frame acpFrame
		if err := decoder.Decode(&frame); err != nil {
			return
		}
		response, isAwaited := c.waiting.LoadAndDelete(frame.ID)
		if isAwaited {
			response.(chan acpFrame) <- frame
		}
	}
}

func (c *acpClient) call(method string, params any) (acpResult, error) {
	id, response := c.lastID.Add(1), make(chan acpFrame, 1)
	c.waiting.Store(id, response)
	if err := json.NewEncoder(c.out).Encode(map[string]any{"jsonrpc": "2.0", "id": id, "method": method, "params": params}); err != nil {
		return acpResult{}, err
	}
	select {
	case frame := <-response:
		if frame.Error != nil {
			return acpResult{}, fmt.Errorf("%s: %s", method, frame.Error)
		}
		return frame.Result, nil
	case <-c.ended:
		return acpResult{}, io.ErrUnexpectedEOF
	}
}

func (c *acpClient) NewConversation() (func(string) error, error) {
	type block struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	type promptParams struct {
		SessionID string  `json:"sessionId"`
		Prompt    []block `json:"prompt"`
	}
	session, err := c.call("session/new", map[string]any{"cwd": os.TempDir(), "mcpServers": []any{}})
	return func(prompt string) error {
		result, err := c.call("session/prompt", promptParams{session.SessionID, []block{{"text", prompt}}})
		if err == nil && result.StopReason != "end_turn" {
			return fmt.Errorf("a turn ended with %q", result.StopReason)
		}
		return err
	}, err
}

func (c *acpClient) Close() error {
	closeErr := c.out.Close()
	return errors.Join(closeErr, <-c.served)
}
