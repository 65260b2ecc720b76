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

// rpcConn is a JSON-RPC connection, over the system's pipes, to a server. It makes one call at a time.
type rpcConn struct {
	durable bool // of the host
	out     *os.File
	lastID  int
	answers chan rpcFrame // closed when the server's output ends
	served  chan error

	// onMessage is given each of the server's notifications and requests. It must be set before the first call.
	onMessage func(rpcFrame)
	markers   atomic.Int64 // in all that was received
}

// rpcFrame has the few members that the clients read.
type rpcFrame struct {
	ID     json.RawMessage
	Method string
	Params struct {
		TurnID, ApprovalID string
		Item               struct{ Kind, Outcome string }
	}
	Result rpcResult
	Error  json.RawMessage
}

type rpcResult struct {
	SessionID, StopReason string
	NextCursor            *string
}

// serveFunc serves one client until its input ends.
type serveFunc func(io.Reader, io.Writer) error

func (c *rpcConn) dial(serve serveFunc) error {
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
		if frame.Method == "" {
			c.answers <- frame
		} else {
			c.onMessage(frame)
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
	// awaited gets the end of the awaited turn, each request for an approval, and the end of each compaction.
	awaited chan rpcFrame
}

func serveMSP(h *host.Host) serveFunc {
	return func(r io.Reader, w io.Writer) error { return msp.Serve(context.Background(), h, r, w, msp.Options{}) }
}

func connectMSP(h *host.Host, _ storage) (client, error) { return dialMSP(serveMSP(h), h.Durable()) }

func dialMSP(serve serveFunc, durable bool) (client, error) {
	c := &mspClient{rpcConn: rpcConn{durable: durable}, awaited: make(chan rpcFrame, 1)}
	c.onMessage = func(frame rpcFrame) {
		endsTurn := frame.Method == "turn/completed" && c.awaitedTurn.Load() == frame.Params.TurnID
		endsCompaction := frame.Method == "item/completed" && frame.Params.Item.Kind == "compaction"
		if endsTurn || endsCompaction || frame.Method == "approval/request" {
			c.awaited <- frame
		}
	}
	if err := c.dial(serve); err != nil {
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

// callAndAwait makes a call, and returns the next message that is awaited.
func (c *mspClient) callAndAwait(method string, params object) (rpcFrame, error) {
	if err := c.do(method, params); err != nil {
		return rpcFrame{}, err
	}
	select {
	case frame := <-c.awaited:
		return frame, nil
	case <-c.answers:
		return rpcFrame{}, io.ErrUnexpectedEOF
	}
}

// startTurn returns the turn's request for an approval, or else its end.
func (c *mspClient) startTurn(session, prompt string) (rpcFrame, error) {
	turn := host.NewID().String()
	c.awaitedTurn.Store(turn)
	return c.callAndAwait("turn/start", object{"sessionId": session, "commandId": turn, "input": textBlocks(prompt)})
}

func (c *mspClient) turn(session, prompt string) error {
	_, err := c.startTurn(session, prompt)
	return err
}

func (c *mspClient) approvedTurn(session, prompt string) error {
	request, err := c.startTurn(session, prompt)
	if err != nil {
		return err
	}
	approval := request.Params.ApprovalID
	if approval == "" {
		return errNoApproval
	}
	if err := c.send(object{"id": request.ID, "result": object{}}); err != nil {
		return err
	}
	_, err = c.callAndAwait("approval/decide", object{
		"sessionId": session, "commandId": host.NewID(), "choiceId": host.AllowOnce,
		"approvalId": approval, "requirementId": object{"approvalId": approval},
	})
	return err
}

func (c *mspClient) compact(session string) error {
	ended, err := c.callAndAwait("session/compact", object{"sessionId": session, "commandId": host.NewID()})
	if outcome := ended.Params.Item.Outcome; err == nil && outcome != "compacted" {
		return fmt.Errorf("a compaction ended with %q", outcome)
	}
	return err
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

func serveACP(h *host.Host) serveFunc {
	return func(r io.Reader, w io.Writer) error { return acp.Serve(context.Background(), h, r, w, acp.Options{}) }
}

func connectACP(h *host.Host, _ storage) (client, error) { return dialACP(serveACP(h), h.Durable()) }

func dialACP(serve serveFunc, durable bool) (client, error) {
	c := &acpClient{rpcConn: rpcConn{durable: durable}}
	c.onMessage = func(frame rpcFrame) {
		if frame.Method == "session/request_permission" {
			allowed := object{"outcome": object{"outcome": "selected", "optionId": host.AllowOnce}}
			_ = c.send(object{"id": frame.ID, "result": allowed}) // it fails only if the server has ended, which fails the call too
		}
	}
	if err := c.dial(serve); err != nil {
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

// approvedTurn is an ordinary turn, since this client allows every call as it is asked.
func (c *acpClient) approvedTurn(session, prompt string) error { return c.turn(session, prompt) }

func (*acpClient) compact(string) error { return errors.ErrUnsupported }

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
