package agui_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

// pipeListener connects clients in memory, so that a test's clock can be synctest's.
type pipeListener struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- server
	return client, nil
}

// pipeServer is [agui.Serve] on a pipeListener.
type pipeServer struct {
	*replica
	listener *pipeListener
	drain    context.CancelFunc
}

func servePipes(t *testing.T, store eventlog.Store, s *shop) pipeServer {
	h := must(host.New(host.Config{Store: store, NewRunner: s.New}))
	listener := &pipeListener{conns: make(chan net.Conn)}
	listener.open, listener.close = context.WithCancel(context.Background())
	ctx, drain := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- agui.Serve(ctx, h, listener, must(agui.New(h, agui.Config{Labels: byUserHeader}))) }()
	t.Cleanup(func() { equal(t, <-served, nil) })
	client := &http.Client{Transport: &http.Transport{DialContext: listener.dial}}
	return pipeServer{replica: &replica{t: t, host: h, url: "http://pipe", client: client}, listener: listener, drain: drain}
}

// send writes the start of a request on a connection of its own.
func (p pipeServer) send(text string) net.Conn {
	conn := must(p.listener.dial(p.t.Context(), "", ""))
	p.t.Cleanup(func() { _ = conn.Close() })
	must(io.WriteString(conn, text))
	return conn
}

func postHeader(user string, length int) string {
	return fmt.Sprintf("POST /agui HTTP/1.1\r\nHost: pipe\r\nX-User: %s\r\nContent-Length: %d\r\n\r\n", user, length)
}

func TestAQuietStreamIsKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop()
		answer := servePipes(t, inMemory(), s).post(prompt("r", "slow"))
		time.AfterFunc(605*time.Second, func() { close(s.release) })
		text := answer.text()
		equal(t, strings.Count(text, ": keep-alive\n\n"), 60)
		contains(t, text, "second half", "RUN_FINISHED")
	})
}

func TestAFirstTokenWaitsForNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, began := servePipes(t, inMemory(), newShop()), time.Now()
		p.post(prompt("r", "slow")).through("TEXT_MESSAGE_CONTENT")
		equal(t, time.Since(began), 0)
		p.request(http.MethodPost, "/agui/t/cancel", "")
	})
}

func TestAWaitIsAStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, inMemory(), newShop())
		due := time.Now().Add(time.Hour).UTC().Format("2006-01-02T15:04:05.000Z")
		step := p.post(prompt("r", "sleep")).through("STEP_STARTED").last()
		equal(t, []string{step.Metadata.WaitsFor, step.Metadata.Due}, []string{"timer", due})

		reloaded := p.open().start("")
		events := reloaded.finish()
		equal(t, events.types()[:5], []string{"RUN_STARTED", "MESSAGES_SNAPSHOT", "STEP_STARTED", "STEP_FINISHED", "TOOL_CALL_RESULT"})
		contains(t, events.text(), "The wait is over")
	})
}

func TestASlowSenderIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, inMemory(), newShop())
		for start, says := range map[string]string{"POST /agui HT": "", postHeader("user-1", 100) + "{": "408", postHeader("", 100) + "{": "401"} {
			began := time.Now()
			answer, _ := io.ReadAll(p.send(start))
			contains(t, string(answer), says)
			if took := time.Since(began); took > 31*time.Second {
				t.Errorf("%q held its connection for %v", start, took)
			}
		}
	})
}

func TestAStalledReaderIsCutOffAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, inMemory(), newShop())
		body := prompt("r", "long")
		stalled := bufio.NewReader(p.send(postHeader("user-1", len(body)) + body))
		contains(t, must(stalled.ReadString('\n')), "200")
		equal(t, p.run(prompt("next", "hello")).last().Outcome.Type, "success")

		time.Sleep(31 * time.Second)
		rest, _ := io.ReadAll(stalled)
		equal(t, strings.Contains(string(rest), "RUN_FINISHED"), false)
		equal(t, len(p.run(body).text()), 1_000_000)
	})
}

func TestADrainEndsStreamsAndTheNextHostFinishesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, s := t.TempDir(), newShop()
		p := servePipes(t, must(disk.New(dir, disk.Options{})), s)
		equal(t, p.request(http.MethodGet, "/healthz", "", "X-User", "").status, http.StatusOK)
		running := p.post(prompt("r1", "wait"))
		synctest.Wait()

		p.drain()
		synctest.Wait()
		p.refused(p.request(http.MethodGet, "/healthz", "", "X-User", ""), http.StatusServiceUnavailable, "shutting down")
		p.refused(p.post(prompt("r2", "hello")), http.StatusServiceUnavailable, "shutting down")
		close(s.release)
		events := running.through("RUN_ERROR")
		equal(t, []string{events.last().Code, events.last().SSEID}, []string{"streamEnded", ""})

		result := events[len(events)-2]
		equal(t, *result.Content, "waited")
		next := servePipes(t, must(disk.New(dir, disk.Options{})), s)
		equal(t, next.run(prompt("r1", "wait"), "Last-Event-ID", result.SSEID).text(), "The result: waited")
	})
}

func TestAnIdleThreadUnloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, onDisk(t), newShop())
		p.run(prompt("r1", "hello"))
		time.Sleep(6 * time.Minute)
		equal(t, len(p.host.Loaded()), 0)
	})
}
