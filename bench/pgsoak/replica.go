//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// replica is a host process, and its proxy to the database. Calls reach it over its stdin and stdout.
type replica struct {
	name    string
	logPath string
	env     []string
	proxy   *pgtest.Proxy // nil on disk

	cmd *exec.Cmd // nil while it is dead

	mu     sync.Mutex
	client *rpc.Client
}

func (s *soak) newReplica(name string) (r *replica, err error) {
	r = &replica{name: name, logPath: filepath.Join(s.Dir, name+".log")}
	r.env = append(os.Environ(), nameVariable+"="+name, tillVariable+"="+string(s.till), modelVariable+"="+s.endpoint.URL)
	if s.OnDisk {
		r.env = append(r.env, dataVariable+"="+s.dataDir())
		return r, nil
	}
	r.proxy, err = pgtest.NewProxy(s.database.primary.Addr())
	if err != nil {
		return nil, err
	}
	r.env = append(r.env, urlVariable+"="+pgtest.URL(r.proxy.Addr(), "postgres"))
	return r, nil
}

// pipes is the two ends of a conversation as one connection.
type pipes struct {
	io.Reader
	io.WriteCloser
}

func (r *replica) start() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(r.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(program)
	cmd.Env, cmd.Stderr = r.env, log
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.cmd = cmd
	r.mu.Lock()
	defer r.mu.Unlock()
	r.client = rpc.NewClient(pipes{stdout, stdin})
	return nil
}

func (r *replica) signal(signal syscall.Signal) error { return r.cmd.Process.Signal(signal) }

// kill returns an error if the process had ended by itself, as no fault may make it do.
func (r *replica) kill() error {
	cmd := r.cmd
	if cmd == nil {
		return nil
	}
	r.cmd = nil
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	if cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		log, _ := os.ReadFile(r.logPath)
		return fmt.Errorf("%s ended by itself (%v):\n%s", r.name, cmd.ProcessState, log[max(0, len(log)-4000):])
	}
	return nil
}

func (r *replica) close() error {
	if r.proxy == nil {
		return r.kill()
	}
	return errors.Join(r.kill(), r.proxy.Close())
}

// call asks the replica, and waits for its reply until ctx ends.
func (r *replica) call(ctx context.Context, request Request) (Reply, error) {
	r.mu.Lock()
	client := r.client
	r.mu.Unlock()
	reply := new(Reply)
	select {
	case done := <-client.Go("Service.Do", request, reply, nil).Done:
		return *reply, done.Error
	case <-ctx.Done():
		return Reply{}, ctx.Err()
	}
}
