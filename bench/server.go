package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
)

var errServerGone = errors.New("the server closed its output")

// server is a process that speaks the protocol on its pipes. The client shares
// the machine with it, so it does as little as it can: it formats requests from
// templates, and reads notifications without parsing them.
type server struct {
	cmd       *exec.Cmd
	requests  chan []byte
	gone      chan struct{} // closed when the process's output ends
	turnEnded chan struct{} // holds one signal, if a turn has ended since the last awaitTurnEnd

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan<- []byte
}

// refusal is an error that the server answered with.
type refusal struct {
	Message string `json:"message"`
	Data    struct {
		Kind string `json:"kind"`
	} `json:"data"`
}

func (r *refusal) Error() string { return r.Data.Kind + ": " + r.Message }

func isRefusal(err error, kind string) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.Data.Kind == kind
}

// spawn starts cmd and does the handshake.
func spawn(cmd *exec.Cmd) (*server, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &server{cmd: cmd, requests: make(chan []byte, 64), gone: make(chan struct{}), turnEnded: make(chan struct{}, 1), waiting: map[int]chan<- []byte{}}
	go s.write(stdin)
	go s.read(stdout)
	if _, err := s.call("initialize", `{"clientInfo":{"name":"bench","version":"1"}}`); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.requests <- []byte(`{"jsonrpc":"2.0","method":"initialized"}` + "\n")
	return s, nil
}

// write sends the requests that wait together in one system call. Its errors show as the server's exit.
func (s *server) write(stdin io.WriteCloser) {
	out := bufio.NewWriterSize(stdin, 64<<10)
	for request := range s.requests {
		_, _ = out.Write(request)
		if len(s.requests) == 0 {
			_ = out.Flush()
		}
	}
	_ = stdin.Close()
}

func (s *server) read(stdout io.Reader) {
	defer close(s.gone)
	lines := bufio.NewScanner(stdout)
	lines.Buffer(make([]byte, 256<<10), 11<<20)
	for lines.Scan() {
		rest, isAnswer := bytes.CutPrefix(lines.Bytes(), []byte(`{"jsonrpc":"2.0","id":`))
		if !isAnswer {
			s.handleNotification(lines.Bytes())
			continue
		}
		digits, member, _ := bytes.Cut(rest, []byte(","))
		id, _ := strconv.Atoi(string(digits))
		s.mu.Lock()
		answer := s.waiting[id]
		delete(s.waiting, id)
		s.mu.Unlock()
		if answer != nil {
			answer <- bytes.Clone(bytes.TrimSuffix(member, []byte("}")))
		}
	}
}

// handleNotification signals the end of a turn, and ignores every other notification.
func (s *server) handleNotification(line []byte) {
	if bytes.HasPrefix(line, []byte(`{"jsonrpc":"2.0","method":"turn/completed"`)) && len(s.turnEnded) == 0 {
		s.turnEnded <- struct{}{}
	}
}

// awaitTurnEnd is for a client that runs one turn at a time.
func (s *server) awaitTurnEnd() error {
	select {
	case <-s.turnEnded:
		return nil
	case <-s.gone:
		return errServerGone
	}
}

// call sends a request whose params are a format and its arguments, and returns its result.
func (s *server) call(method, params string, args ...any) ([]byte, error) {
	answer := make(chan []byte, 1)
	s.mu.Lock()
	s.lastID++
	id := s.lastID
	s.waiting[id] = answer
	s.mu.Unlock()
	request := fmt.Appendf(make([]byte, 0, 1<<10), `{"jsonrpc":"2.0","id":%d,"method":"%s","params":`, id, method)
	s.requests <- append(fmt.Appendf(request, params, args...), "}\n"...)
	select {
	case member := <-answer:
		if result, ok := bytes.CutPrefix(member, []byte(`"result":`)); ok {
			return result, nil
		}
		var r refusal
		if err := json.Unmarshal(bytes.TrimPrefix(member, []byte(`"error":`)), &r); err != nil {
			return nil, fmt.Errorf("%s: %w", method, err)
		}
		return nil, fmt.Errorf("%s: %w", method, &r)
	case <-s.gone:
		return nil, errServerGone
	}
}

// Close ends the server's input, and waits for it to drain and exit.
func (s *server) Close() error {
	close(s.requests)
	<-s.gone
	return s.cmd.Wait()
}

func (s *server) kill() error {
	err := s.cmd.Process.Kill()
	_ = s.Close() // It reports the kill.
	return err
}

// Memory is a process's resident bytes.
type Memory struct{ Now, Peak int64 }

func (s *server) memory() (Memory, error) { return memoryOf(s.cmd.Process) }

func memoryOf(process *os.Process) (Memory, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
	if err != nil {
		return Memory{}, err
	}
	var kib Memory
	_, fields, _ := bytes.Cut(status, []byte("VmHWM:"))
	_, err = fmt.Sscanf(string(fields), "%d kB\nVmRSS: %d kB", &kib.Peak, &kib.Now)
	return Memory{kib.Now << 10, kib.Peak << 10}, err
}
