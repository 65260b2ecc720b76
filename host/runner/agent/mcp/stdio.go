package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

var errMessageTooLarge = fmt.Errorf("it sent a message of more than %d MiB", maxMessageBytes>>20)

// stdioConnection exchanges messages with a server's process. Unlike the SDK's
// transport, it skips the banners and log lines that servers print on stdout.
type stdioConnection struct {
	process *process
	framed  bool // by Content-Length headers, and not by newlines

	messages chan jsonrpc.Message // closed when stdout ends
	readErr  error                // set before messages is closed
	hungUp   atomic.Bool          // the process closed a pipe before it was asked to end

	writing   sync.Mutex
	closeOnce sync.Once
	closed    chan struct{}
}

func startProgram(server Server, withheld []string) (*stdioConnection, error) {
	p, err := startProcess(server, withheld)
	if err != nil {
		return nil, err
	}
	c := &stdioConnection{process: p, framed: server.ContentLength, messages: make(chan jsonrpc.Message), closed: make(chan struct{})}
	go c.receive()
	return c, nil
}

// receive reads stdout to its end, so that a server which writes as it leaves is neither blocked nor killed.
func (c *stdioConnection) receive() {
	stdout := bufio.NewReader(c.process.stdout)
	c.readErr = c.deliver(stdout)
	if errors.Is(c.readErr, io.EOF) {
		c.noteHangUp()
	}
	close(c.messages)
	_, _ = io.Copy(io.Discard, stdout)
}

func (c *stdioConnection) deliver(stdout *bufio.Reader) error {
	next := readLine
	if c.framed {
		next = readFrame
	}
	for {
		data, err := next(stdout)
		if err != nil {
			return err
		}
		message, err := jsonrpc.DecodeMessage(bytes.TrimPrefix(data, []byte("\uFEFF")))
		if err != nil {
			continue // a banner or a log line
		}
		select {
		case c.messages <- message:
		case <-c.closed:
			return io.ErrClosedPipe
		}
	}
}

func readLine(r *bufio.Reader) ([]byte, error) {
	var line []byte
	for {
		part, isPartial, err := r.ReadLine()
		if err != nil {
			return nil, err
		}
		line = append(line, part...)
		if len(line) > maxMessageBytes {
			return nil, errMessageTooLarge
		}
		if !isPartial {
			return line, nil
		}
	}
}

// readFrame returns the body that follows a Content-Length header and an empty line. It skips all other lines.
func readFrame(r *bufio.Reader) ([]byte, error) {
	var length uint64
	for {
		line, err := readLine(r)
		if err != nil {
			return nil, err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		if name == "" && length > 0 {
			body := make([]byte, length)
			_, err := io.ReadFull(r, body)
			return body, err
		}
		if !strings.EqualFold(name, "Content-Length") {
			continue
		}
		length, err = strconv.ParseUint(strings.TrimSpace(value), 10, 64)
		if err != nil {
			return nil, errors.New("it sent a Content-Length that is not a number")
		}
		if length > maxMessageBytes {
			return nil, errMessageTooLarge
		}
	}
}

func (c *stdioConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message, ok := <-c.messages:
		if !ok {
			return nil, c.readErr
		}
		return message, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *stdioConnection) Write(ctx context.Context, message jsonrpc.Message) error {
	data, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	if c.framed {
		data = fmt.Appendf(nil, "Content-Length: %d\r\n\r\n%s", len(data), data)
	} else {
		data = append(data, '\n')
	}
	// A write to a full pipe ignores ctx, so it is made in a goroutine. That ends with the process at the latest.
	written := make(chan error, 1)
	go func() { written <- c.writeUnlessCancelled(ctx, data) }()
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *stdioConnection) writeUnlessCancelled(ctx context.Context, data []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	noteSending(ctx)
	written, err := c.process.stdin.Write(data)
	if err == nil {
		return nil
	}
	c.noteHangUp()
	if written == 0 {
		return &notSentError{err}
	}
	return err
}

func (c *stdioConnection) noteHangUp() {
	select {
	case <-c.closed:
	default:
		c.hungUp.Store(true)
	}
}

func (c *stdioConnection) SessionID() string { return "" }

// Close returns when the server's processes are gone.
func (c *stdioConnection) Close() error {
	c.closeOnce.Do(func() {
		close(c.closed)
		c.process.stop()
	})
	return nil
}

// processError is a failure of a server's program, with its exit status and the end of its stderr.
type processError struct {
	cause  error
	status string // how it ended, if it did so unasked
	stderr string // not yet redacted
}

func (e *processError) Error() string { return e.cause.Error() }
func (e *processError) Unwrap() error { return e.cause }

func (c *stdioConnection) explain(cause error) error {
	failure := &processError{cause: cause}
	if c.hungUp.Load() {
		_ = c.Close() // after which its status and all of its stderr are known
		failure.status = c.process.cmd.ProcessState.String()
	}
	failure.stderr = c.process.stderr.String()
	return failure
}
