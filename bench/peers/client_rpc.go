package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/acp"
	"github.com/refold/refold/host/msp"
)

// object is a JSON object to send.
type object = map[string]any

// rpcConn is a JSON-RPC connection, over the system's pipes, to a server in this process. It makes one call at a time.
type rpcConn struct {
	durable bool // of the host
	out     *os.File
	lastID  int
	answers chan rpcFrame // closed when the server's output ends
	served  chan error

	// endedTurn, if it is set before the first call, is given the id of each turn that MSP says has ended.
	endedTurn func(turn string)
	markers   atomic.Int64 // in all that was received
}

// rpcFrame has the few members that the clients read.
type rpcFrame struct {
	Method string
	Params struct{ TurnID string }
	Result rpcResult
	Error  json.RawMessage
}

type rpcResult struct {
	SessionID, StopReason string
	NextCursor            *string
}

func (c *rpcConn) dial(serve func(io.Reader, io.Writer) error) error {
	serverIn, clientOut, inErr := os.Pipe()
	clientIn, serverOut, outErr := os.Pipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	c.out, c.answers, c.served = clientOut, make(chan rpcFrame, 1), make(chan error, 1)
	go func() {
		err := serve(serverIn, serverOut)
		c.served <- errors.Join(err, serverIn.Close(), serverOut.Close())
	}()
	go c.receive(clientIn)
	return nil
}

func (c *rpcConn) receive(in *os.File) {
	defer close(c.answers)
	defer func() { _ = in.Close() }()
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 256<<10), 16<<20)
	for lines.Scan() {
		var frame rpcFrame
		if json.Unmarshal(lines.Bytes(), &frame) != nil {
			return
		}
		c.markers.Add(int64(bytes.Count(lines.Bytes(), []byte(marker))))
		switch frame.Method {
		case "":
			c.answers <- frame
		case "turn/completed":
			c.endedTurn(frame.Params.TurnID)
		}
	}
}

func (c *rpcConn) send(frame object) error {
	frame["jsonrpc"] = "2.0"
	return json.NewEncoder(c.out).Encode(frame)
}

func (c *rpcConn) call(method string, params object) (rpcResult, error) {
	c.lastID++
	if err := c.send(object{"id": c.lastID, "method": method, "params": params}); err != nil {
		return rpcResult{}, err
	}
	answer, isOpen := <-c.answers
	switch {
	case !isOpen:
		return rpcResult{}, io.ErrUnexpectedEOF
	case answer.Error != nil:
		return rpcResult{}, fmt.Errorf("%s: %s", method, answer.Error)
	}
	return answer.Result, nil
}

func (c *rpcConn) do(method string, params object) error {
	_, err := c.call(method, params)
	return err
}

// doIfDurable makes a call that does not reach the sessions of an ephemeral host.
func (c *rpcConn) doIfDurable(method string, params object) error {
	if !c.durable {
		return errors.ErrUnsupported
	}
	return c.do(method, params)
}

func (c *rpcConn) close() error {
	err := c.out.Close()
	return errors.Join(err, <-c.served)
}

func textBlocks(text string) []object { return []object{{"type": "text", "text": text}} }

// mspClient speaks the Muse Session Protocol.
type mspClient struct {
	rpcConn
	awaitedTurn atomic.Value // its id, as a string
	turnEnded   chan struct{}
}

func connectMSP(h *host.Host, _ storage) (client, error) {
	c := &mspClient{rpcConn: rpcConn{durable: h.Durable()}, turnEnded: make(chan struct{}, 1)}
	c.endedTurn = func(turn string) {
		if c.awaitedTurn.Load() == turn {
			c.turnEnded <- struct{}{}
		}
	}
	err := c.dial(func(r io.Reader, w io.Writer) error { return msp.Serve(context.Background(), h, r, w, msp.Options{}) })
	if err != nil {
		return nil, err
	}
	if err := c.do("initialize", object{"clientInfo": object{"name": "bench", "version": "1"}}); err != nil {
		return nil, err
	}
	return c, c.send(object{"method": "initialized"})
}

func (c *mspClient) start(prompt string) (string, error) {
	command := host.NewID()
	if err := c.do("session/start", object{"commandId": command}); err != nil {
		return "", err
	}
	session := host.SessionFor(command).String()
	return session, c.turn(session, prompt)
}

func (c *mspClient) turn(session, prompt string) error {
	turn := host.NewID().String()
	c.awaitedTurn.Store(turn)
	if err := c.do("turn/start", object{"sessionId": session, "commandId": turn, "input": textBlocks(prompt)}); err != nil {
		return err
	}
	select {
	case <-c.turnEnded:
		return nil
	case <-c.answers:
		return io.ErrUnexpectedEOF
	}
}

func (c *mspClient) history(session string) (int, error) {
	before := c.markers.Load()
	params := object{"sessionId": session, "limit": 1000}
	for {
		page, err := c.call("view/page", params)
		if err != nil || page.NextCursor == nil {
			return int(c.markers.Load() - before), err
		}
		params["cursor"] = page.NextCursor
	}
}

func (c *mspClient) list() error { return c.doIfDurable("session/list", object{"limit": listPageSize}) }

func (c *mspClient) fork(session string) error {
	return c.doIfDurable("session/fork", object{"sessionId": session, "commandId": host.NewID(), "excludeItems": true})
}

func (*mspClient) erase(string) error { return errors.ErrUnsupported }

// acpClient speaks the Agent Client Protocol.
type acpClient struct{ rpcConn }

func connectACP(h *host.Host, _ storage) (client, error) {
	c := &acpClient{rpcConn: rpcConn{durable: h.Durable()}}
	err := c.dial(func(r io.Reader, w io.Writer) error { return acp.Serve(context.Background(), h, r, w, acp.Options{}) })
	if err != nil {
		return nil, err
	}
	return c, c.do("initialize", object{"protocolVersion": 1})
}

func (c *acpClient) start(prompt string) (string, error) {
	result, err := c.call("session/new", object{"cwd": os.TempDir(), "mcpServers": []object{}})
	if err != nil {
		return "", err
	}
	return result.SessionID, c.turn(result.SessionID, prompt)
}

func (c *acpClient) turn(session, prompt string) error {
	result, err := c.call("session/prompt", object{"sessionId": session, "prompt": textBlocks(prompt)})
	if err == nil && result.StopReason != "end_turn" {
		return fmt.Errorf("a turn ended with %q", result.StopReason)
	}
	return err
}

func (c *acpClient) history(session string) (int, error) {
	before := c.markers.Load()
	err := c.doIfDurable("session/load", object{"sessionId": session, "cwd": os.TempDir(), "mcpServers": []object{}})
	return int(c.markers.Load() - before), err
}

func (c *acpClient) list() error     { return c.doIfDurable("session/list", object{}) }
func (*acpClient) fork(string) error { return errors.ErrUnsupported }

func (c *acpClient) erase(session string) error {
	return c.doIfDurable("session/delete", object{"sessionId": session})
}
