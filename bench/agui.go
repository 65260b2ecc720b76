package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"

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
	conn, err := net.Dial("tcp", f.address)
	if err != nil {
		return nil, err
	}
	f.conns = append(f.conns, conn)
	c := &aguiConversation{conn: conn, in: bufio.NewReader(conn), thread: len(f.conns), line: make([]byte, 4096)}
	return c.runTurn, c.runTurn(commandText)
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
}

func (c *aguiConversation) runTurn(prompt string) error {
	c.runs++
	content, err := json.Marshal(prompt)
	if err != nil {
		return err
	}
	body := fmt.Sprintf(`{"threadId":"%d","runId":"%d","messages":[{"id":"%[2]d","role":"user","content":%[3]s}]}`, c.thread, c.runs, content)
	const request = "POST /agui HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	if _, err := fmt.Fprintf(c.conn, request, aguiToken, len(body), body); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.in, nil)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	var last struct{ Type string }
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
	}
	if last.Type != "RUN_FINISHED" {
		return fmt.Errorf("a run got %s, and its last event was %q", response.Status, last.Type)
	}
	return lines.Err()
}
