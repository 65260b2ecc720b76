package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

const aguiToken = "the-benchmark's-token"

// AGUI is a frontend that speaks AG-UI over loopback TCP, with one connection for each conversation.
// Its client does little more than decode each event, because it shares the cores with the server.
func AGUI(h *host.Host) (Frontend, error) {
	handler, err := agui.New(h, agui.Config{Labels: agui.BearerToken(aguiToken)})
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	f := &aguiFrontend{address: listener.Addr().String(), stop: stop, served: make(chan error, 1)}
	go func() { f.served <- agui.Serve(ctx, h, listener, handler) }()
	return f, nil
}

type aguiFrontend struct {
	address string
	conns   []net.Conn
	stop    context.CancelFunc
	served  chan error
}

// NewConversation runs a first turn, because that is what makes a thread's session.
func (f *aguiFrontend) NewConversation() (func(string) error, error) {
	c, err := f.connect()
	if err != nil {
		return nil, err
	}
	return c.runTurn, c.runTurn(commandText)
}

func (f *aguiFrontend) connect() (*aguiConversation, error) {
	conn, err := net.Dial("tcp", f.address)
	if err != nil {
		return nil, err
	}
	f.conns = append(f.conns, conn)
	return &aguiConversation{conn: conn, in: bufio.NewReader(conn), thread: len(f.conns), line: make([]byte, 4096)}, nil
}

func (f *aguiFrontend) Close() error {
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.stop()
	return <-f.served
}

type aguiConversation struct {
	conn         net.Conn
	in           *bufio.Reader
	thread, runs int
	line         []byte

	// history is the messages that go before a prompt, each with a comma after it. Unless
	// keepsAll is set, it has only the last turn, which is all that shows a client to be up to date.
	history  []byte
	keepsAll bool
	// started is how long the last run took to give its first event.
	started time.Duration
}

func (c *aguiConversation) runTurn(prompt string) error {
	c.runs++
	message, err := json.Marshal(map[string]string{"id": strconv.Itoa(c.runs), "role": "user", "content": prompt})
	if err != nil {
		return err
	}
	start, end := fmt.Appendf(nil, `{"threadId":"%d","runId":"%d","messages":[`, c.thread, c.runs), []byte("]}")
	const headers = "POST /agui HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
	request := net.Buffers{fmt.Appendf(nil, headers, aguiToken, len(start)+len(c.history)+len(message)+len(end)), start, c.history, message, end}
	sent := time.Now()
	if _, err := request.WriteTo(c.conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	c.started = time.Since(sent)

	if !c.keepsAll {
		c.history = c.history[:0]
	}
	c.history = append(append(c.history, message...), ',')
	return c.readRun(response)
}

// readRun reads a run's events, and adds its answer to the history.
func (c *aguiConversation) readRun(response *http.Response) error {
	var (
		last   struct{ Type, MessageID, Delta string }
		answer strings.Builder
	)
	lines := bufio.NewScanner(response.Body)
	lines.Buffer(c.line, bufio.MaxScanTokenSize)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if !isData {
			continue
		}
		if err := json.Unmarshal(data, &last); err != nil {
			return err
		}
		switch last.Type {
		case "MESSAGES_SNAPSHOT":
			return errors.New("a client that was up to date got a snapshot")
		case "TEXT_MESSAGE_CONTENT":
			answer.WriteString(last.Delta)
		case "TEXT_MESSAGE_END":
			message, err := json.Marshal(map[string]string{"id": last.MessageID, "role": "assistant", "content": answer.String()})
			if err != nil {
				return err
			}
			c.history = append(append(c.history, message...), ',')
			answer.Reset()
		}
	}
	if last.Type != "RUN_FINISHED" {
		return fmt.Errorf("a run got %s, and its last event was %q", response.Status, last.Type)
	}
	return lines.Err()
}
