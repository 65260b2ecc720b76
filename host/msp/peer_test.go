package msp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/runner/echo"
)

const frameLimit = 10 << 20

// object is any JSON object. The tests state wire names themselves, and share no type with the server.
type object map[string]any

// at follows a dotted path of keys and indexes, and returns nil if it leads nowhere.
func (o object) at(path string) any {
	var value any = map[string]any(o)
	for key := range strings.SplitSeq(path, ".") {
		members, _ := value.(map[string]any)
		list, _ := value.([]any)
		if i, err := strconv.Atoi(key); err == nil && i < len(list) {
			value = list[i]
		} else {
			value = members[key]
		}
	}
	return value
}

func (o object) text(path string) string {
	if value := o.at(path); value != nil {
		return fmt.Sprint(value)
	}
	return ""
}

func (o object) list(path string) (objects []object) {
	list, _ := o.at(path).([]any)
	for _, element := range list {
		objects = append(objects, element.(map[string]any))
	}
	return objects
}

func texts(objects []object, path string) (values []string) {
	for _, o := range objects {
		values = append(values, o.text(path))
	}
	return values
}

// scripted is the tests' runner. It echoes, except for the prompts below.
func scripted(ctx context.Context, binding host.Binding) (host.Runner, error) {
	echoing, err := echo.New(ctx, binding)
	return host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		if len(step.Input) > 0 {
			switch step.Input[0].Text {
			case "call":
				return host.Reply{Calls: []event.Call{{Tool: "write", Args: `{"n":9007199254740993}`}}}, nil
			case "large call":
				return host.Reply{Calls: []event.Call{{Tool: "write", Args: event.JSON(strings.Repeat("\x01", 2<<20))}}}, nil
			case "ask":
				return host.Reply{Calls: []event.Call{{Tool: "ask_user", Questions: []event.Question{{Text: "Which?", Options: []string{"this"}}}}}}, nil
			case "hang":
				step.Say("so far")
				<-ctx.Done()
			}
		}
		return echoing.Step(ctx, step)
	}), err
}

// site is a host behind an in-memory listener, in a bubble, where settle waits until nothing moves.
type site struct {
	*testing.T
	host  *host.Host
	dir   string
	conns chan net.Conn
	stop  func()
}

func (s *site) Accept() (net.Conn, error) {
	if conn, open := <-s.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (s *site) Close() error {
	close(s.conns)
	return nil
}

func (*site) Addr() net.Addr { return nil }

type option func(*host.Config, *msp.Options)

func newHost(t *testing.T, dir string, options ...option) (*host.Host, msp.Options) {
	store, err := disk.New(dir, disk.Options{})
	cfg, opts := host.Config{Store: store, NewRunner: scripted, Interrupted: host.End}, msp.Options{}
	for _, option := range options {
		option(&cfg, &opts)
	}
	var h *host.Host
	if err == nil {
		h, err = host.New(cfg)
	}
	if err != nil {
		t.Fatal(err)
	}
	return h, opts
}

func newSite(t *testing.T, dir string, options ...option) *site {
	h, opts := newHost(t, dir, options...)
	ctx, cancel := context.WithCancel(t.Context())
	s, served := &site{T: t, host: h, dir: dir, conns: make(chan net.Conn)}, make(chan error, 1)
	go func() { served <- msp.ServeListener(ctx, h, s, opts) }()
	s.stop = sync.OnceFunc(func() {
		if cancel(); <-served != nil {
			t.Error("the drain failed")
		}
	})
	t.Cleanup(s.stop)
	return s
}

func onSite(t *testing.T, test func(*site, *peer), options ...option) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, t.TempDir(), options...)
		test(s, s.dial().greet(nil))
	})
}

func (s *site) dial() *peer {
	ours, theirs := net.Pipe()
	s.conns <- theirs
	return newPeer(s.T, ours, ours)
}

// peer is a client that keeps every frame.
type peer struct {
	*testing.T
	out    io.WriteCloser
	lastID int

	mu     sync.Mutex
	frames []object
	paused chan struct{}
}

func newPeer(t *testing.T, in io.Reader, out io.WriteCloser) *peer {
	p := &peer{T: t, out: out}
	go func() {
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, 2*frameLimit)
		lines.Split(p.splitFrames)
		for lines.Scan() {
			var frame object
			if err := json.Unmarshal(lines.Bytes(), &frame); err != nil || len(lines.Bytes()) > frameLimit || strings.ContainsAny(lines.Text(), "\u2028\u2029") {
				t.Errorf("a frame of %d bytes is too large, unescaped or malformed: %v", len(lines.Bytes()), err)
			}
			p.mu.Lock()
			paused := p.paused
			p.frames = append(p.frames, frame)
			p.mu.Unlock()
			if paused != nil {
				<-paused
			}
		}
	}()
	return p
}

// splitFrames is a [bufio.SplitFunc]. A client that has paused may have been
// disconnected in the middle of a frame, so it drops a last line that has no end.
func (p *peer) splitFrames(data []byte, atEOF bool) (advance int, frame []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return bufio.ScanLines(data, atEOF && p.paused == nil)
}

// pause stops reading, after one more frame, until the function that it returns is called.
func (p *peer) pause() (resume func()) {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	paused := make(chan struct{})
	p.paused = paused
	return func() { close(paused) }
}

func (p *peer) all() []object {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.frames)
}

// seen returns the params of each frame with a method.
func (p *peer) seen(method string) (params []object) {
	for _, frame := range p.all() {
		if frame["method"] == method {
			params = append(params, frame["params"].(map[string]any))
		}
	}
	return params
}

func (p *peer) last() object {
	frames := p.all()
	return frames[len(frames)-1]
}

func (p *peer) write(line string) {
	if _, err := io.WriteString(p.out, line+"\n"); err != nil {
		p.Fatal(err)
	}
}

// post sends a request, with a fresh commandId unless it has one, and returns its id.
func (p *peer) post(method string, params object) string {
	full := object{"commandId": host.NewID()}
	for key, value := range params {
		full[key] = value
	}
	p.lastID++
	line, _ := json.Marshal(object{"id": p.lastID, "jsonrpc": "2.0", "method": method, "params": full})
	p.write(string(line))
	return strconv.Itoa(p.lastID)
}

func (p *peer) answer(id string) object {
	p.Helper()
	for _, frame := range slices.Backward(p.all()) {
		if frame.text("id") == id && frame["method"] == nil {
			return frame
		}
	}
	p.Fatalf("request %s has no answer", id)
	return nil
}

func (p *peer) call(method string, params object) object {
	p.Helper()
	frame := p.answer(p.post(method, params))
	if frame["error"] != nil {
		p.Fatalf("%s: %v", method, frame["error"])
	}
	return frame["result"].(map[string]any)
}

// refused returns the data of an error whose kind or reason must be want.
func (p *peer) refused(want, method string, params object) object {
	p.Helper()
	frame := p.answer(p.post(method, params))
	if frame.text("error.data.kind") != want && frame.text("error.data.reason") != want {
		p.Fatalf("%s %.200v: got %.300v, want %s", method, params, frame, want)
	}
	return frame.at("error.data").(map[string]any)
}

func (p *peer) greet(capabilities object) *peer {
	p.call("initialize", object{"clientInfo": object{"name": "my-app", "version": "1"}, "capabilities": capabilities})
	p.write(`{"jsonrpc":"2.0","method":"initialized"}`)
	return p
}

func (p *peer) start() string { return p.call("session/start", nil).text("session.sessionId") }

func prompt(session, text string) object {
	return object{"sessionId": session, "input": []object{{"type": "text", "text": text}}}
}

func (p *peer) turns(session string, prompts ...string) {
	p.Helper()
	for _, text := range prompts {
		p.call("turn/start", prompt(session, text))
	}
}

// pages returns every event from a cursor on, in order whichever the direction.
func (p *peer) pages(session, direction string, cursor any, limit int) (events []object) {
	p.Helper()
	for {
		page := p.call("view/page", object{"sessionId": session, "direction": direction, "cursor": cursor, "limit": limit})
		if direction == "forward" {
			events = append(events, page.list("events")...)
		} else {
			events = append(page.list("events"), events...)
		}
		if cursor = page["nextCursor"]; cursor == nil {
			return events
		}
	}
}

func (p *peer) equal(what string, got, want any) {
	p.Helper()
	if a, b := fmt.Sprint(got), fmt.Sprint(want); a != b {
		p.Fatalf("%s: got %.400s, want %.400s", what, a, b)
	}
}
