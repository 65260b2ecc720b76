package mcp

import (
	"context"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/refold/refold/host/runner/agent/secret"
)

const (
	// gracePeriod is how long a server has after its input closes, and again
	// after SIGTERM. Clients give a whole host about a second to exit.
	gracePeriod = 200 * time.Millisecond

	// keptStderrBytes is far more than is ever shown, so a secret that is cut at its start is never shown.
	keptStderrBytes = 16 << 10
)

// process is a running server, together with whatever it has started.
type process struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout io.Reader
	stderr tailBuffer

	terminate context.CancelFunc // sends SIGTERM, and SIGKILL after the grace period
	exited    chan struct{}
}

func startProcess(server Server, withheld []string) (*process, error) {
	ctx, terminate := context.WithCancel(context.Background())
	stdout, stdoutWriter := io.Pipe()
	cmd := exec.CommandContext(ctx, server.Command, server.Args...)
	p := &process{cmd: cmd, stdout: stdout, terminate: terminate, exited: make(chan struct{})}
	cmd.Dir = server.Dir
	cmd.Env = childEnvironment(cmd.Environ(), withheld, server.Env)
	cmd.Stdout = stdoutWriter
	cmd.Stderr = &p.stderr
	cmd.WaitDelay = gracePeriod

	started := make(chan error)
	go func() {
		defer close(p.exited)
		defer func() { _ = stdoutWriter.Close() }()
		defer terminate()
		p.run(started)
	}()
	return p, <-started
}

// run starts the process, reports how that went, and returns when its whole group has ended.
func (p *process) run(started chan<- error) {
	// Linux sends a child its parent-death signal when the thread that started it ends,
	// even if the host lives on. While this goroutine holds the thread, nothing can end it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	stdin, err := p.cmd.StdinPipe()
	if err != nil {
		started <- err
		return
	}
	p.stdin = stdin
	killGroup, err := startInOwnGroup(p.cmd)
	started <- err
	if err != nil {
		return
	}
	defer killGroup()
	_ = p.cmd.Wait() // the outcome is kept in cmd.ProcessState
}

// stop closes the server's input, then terminates it, then kills it. It returns when the server is gone.
func (p *process) stop() {
	_ = p.stdin.Close()
	timer := time.AfterFunc(gracePeriod, p.terminate)
	defer timer.Stop()
	<-p.exited
}

func childEnvironment(inherited, withheld []string, added map[string]string) []string {
	env := slices.DeleteFunc(inherited, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return secret.IsOwnVariable(name) || slices.Contains(withheld, name)
	})
	for name, value := range added {
		env = append(env, name+"="+value)
	}
	return env
}

// tailBuffer keeps the end of what is written to it.
type tailBuffer struct {
	mu   sync.Mutex
	data []byte
}

func (b *tailBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p...)
	b.data = b.data[max(0, len(b.data)-keptStderrBytes):]
	return len(p), nil
}

func (b *tailBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.data)
}
