package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

const largePromptBytes = 1 << 20

// promptServer is a host on disk with the echo runner, behind one interface, on the standard streams of a process of its own.
type promptServer struct {
	name   string
	serves func(*host.Host) serveFunc
	dial   func(serveFunc) (starter, error)
}

// starter is the part of a [client] that makes a session and runs its first turn.
type starter interface {
	start(prompt string) (session string, err error)
	close() error
}

var (
	goPrompts     = &promptServer{"the Go API", serveGoCalls, dialGoCalls}
	promptServers = []*promptServer{
		goPrompts,
		{"MSP", serveMSP, func(serve serveFunc) (starter, error) { return dialMSP(serve, true) }},
		{"ACP", serveACP, func(serve serveFunc) (starter, error) { return dialACP(serve, true) }},
	}
)

func (s *promptServer) serve(order serverOrder) error {
	store, err := order.openStore()
	if err != nil {
		return err
	}
	h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
	if err != nil {
		return err
	}
	return s.serves(h)(os.Stdin, os.Stdout)
}

// serveGoCalls answers each request, whatever it is, once a prompt that it has in memory has been through the Go API.
func serveGoCalls(h *host.Host) serveFunc {
	return func(r io.Reader, w io.Writer) error {
		c, prompt := goClient{h}, promptOf(largePromptBytes)
		requests := bufio.NewScanner(r)
		for requests.Scan() {
			if _, err := c.start(prompt); err != nil {
				return err
			}
			if _, err := fmt.Fprintln(w, "{}"); err != nil {
				return err
			}
		}
		return errors.Join(requests.Err(), c.close())
	}
}

// goCaller is the client of [serveGoCalls].
type goCaller struct{ rpcConn }

func dialGoCalls(serve serveFunc) (starter, error) {
	c := &goCaller{}
	return c, c.dial(serve)
}

func (c *goCaller) start(string) (string, error) { return "", c.do("start", nil) }

// measureLargePrompts compares the CPU time that a server takes for a new session, a prompt of 1 MiB and an answer as long.
func (s *suite) measureLargePrompts() error {
	const load = "A prompt of 1 MiB"
	seconds := map[*promptServer]samples{}
	for server := range interleaved(promptServers, s.rounds) {
		if !s.selects(load, server.name) {
			continue
		}
		_, err := s.inNewDir(func(dir string) error {
			each, err := server.cpuForEachPrompt(dir, s.largePrompts)
			seconds[server] = append(seconds[server], each)
			return err
		})
		if err := errors.Join(err, s.stopped()); err != nil {
			return fmt.Errorf("%s: %w", server.name, err)
		}
	}
	for _, server := range promptServers {
		if server != goPrompts && seconds[server] != nil && seconds[goPrompts] != nil {
			s.compare(fmt.Sprintf("%s, the server's CPU: %s against %s", load, server.name, goPrompts.name), duration, seconds[server], seconds[goPrompts])
		}
	}
	return nil
}

func (s *promptServer) cpuForEachPrompt(dir string, prompts int) (seconds float64, err error) {
	cmd, err := serverOrder{Dir: dir}.command(s.name)
	if err != nil {
		return 0, err
	}
	started := make(chan *os.Process, 1)
	c, err := s.dial(func(r io.Reader, w io.Writer) error {
		cmd.Stdin, cmd.Stdout = r, w
		if err := cmd.Start(); err != nil {
			return err
		}
		started <- cmd.Process
		return cmd.Wait()
	})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.close()) }()

	// The first prompt is not counted, so neither is the start of the process.
	prompt := promptOf(largePromptBytes)
	if _, err := c.start(prompt); err != nil {
		return 0, err
	}
	process := <-started
	before, err := usageOf(process)
	for i := 0; i < prompts && err == nil; i++ {
		_, err = c.start(prompt)
	}
	after, usageErr := usageOf(process)
	return (after.cpuSeconds - before.cpuSeconds) / float64(prompts), errors.Join(err, usageErr)
}
