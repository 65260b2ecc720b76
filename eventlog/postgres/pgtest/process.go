package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrNotInstalled reports that this machine lacks a program.
var ErrNotInstalled = errors.New("not installed: get Debian's packages postgresql and pgbouncer, or put their programs on PATH")

// findProgram looks on PATH, and then where Debian puts the programs that it keeps off PATH.
func findProgram(name string) (string, error) {
	versions, _ := filepath.Glob(filepath.Join("/usr/lib/postgresql/*/bin", name))
	slices.Reverse(versions)
	for _, candidate := range slices.Concat([]string{name}, versions, []string{filepath.Join("/usr/sbin", name)}) {
		path, err := exec.LookPath(candidate)
		if err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", name, ErrNotInstalled)
}

func command(ctx context.Context, dir, program string, args ...string) (*exec.Cmd, error) {
	path, err := findProgram(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = dir
	cmd.SysProcAttr, err = serverAttributes()
	return cmd, err
}

// run runs a program to its end.
func run(ctx context.Context, dir, program string, args ...string) error {
	cmd, err := command(ctx, dir, program, args...)
	if err != nil {
		return err
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

// process is a running server.
type process struct {
	cmd        *exec.Cmd
	stopSignal syscall.Signal
	exited     chan struct{}
}

// serve starts a server, and waits until url takes a connection.
func serve(ctx context.Context, dir, url string, stopSignal syscall.Signal, program string, args ...string) (*process, error) {
	cmd, err := command(context.WithoutCancel(ctx), dir, program, args...)
	if err != nil {
		return nil, err
	}
	output, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, stopSignal: stopSignal, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	if err := p.awaitConnection(ctx, url); err != nil {
		p.stop()
		printed, _ := os.ReadFile(output.Name())
		return nil, fmt.Errorf("%s did not start: %w\n%s", program, err, printed)
	}
	return p, nil
}

func (p *process) awaitConnection(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		conn, err := pgconn.Connect(ctx, url)
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.exited:
			return err
		case <-ctx.Done():
			return err
		}
	}
}

func (p *process) stop() {
	_ = p.cmd.Process.Signal(p.stopSignal)
	<-p.exited
}

// serverDir makes a temporary directory that a server can write.
func serverDir(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "pgtest-")
	if err != nil {
		return "", err
	}
	if err := giveToServer(dir); err != nil {
		return "", errors.Join(err, os.Remove(dir))
	}
	return dir, nil
}

func listenOnLoopback() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

func freeAddr() (string, error) {
	listener, err := listenOnLoopback()
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
