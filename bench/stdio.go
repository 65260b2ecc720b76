package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
)

// childDir names the data directory of a process that Stdio started.
const childDir = "BENCH_SERVE_DIR"

// ServeIfChild serves stdio and exits, in a process that [Stdio] started. A program that uses Stdio calls it first.
func ServeIfChild() {
	dir := os.Getenv(childDir)
	if dir == "" {
		return
	}
	store, err := Durable(dir)
	if err == nil {
		err = msp.Serve(context.Background(), store.(engine).host, os.Stdin, os.Stdout, msp.Options{})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Stdio returns the host of [Durable] in another process, behind the protocol.
// That process is this program, since refold serve has no runner that holds a turn open.
func Stdio(dir string) (Store, error) { return spawnSteerable(dir) }

func spawnSteerable(dir string) (*server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), childDir+"="+dir)
	return spawn(cmd)
}

// NewSession starts a session and a turn. Like any client that starts one, it is sent the session's view.
func (s *server) NewSession() (Session, error) {
	session, err := s.start()
	if err != nil {
		return nil, err
	}
	return s.startTurn(session, commandText)
}

func (s *server) start() (host.ID, error) {
	command := host.NewID()
	_, err := s.call("session/start", `{"commandId":"%s"}`, command)
	return host.SessionFor(command), err
}

// resume asks for no history, so that its answer is the same size for any log.
func (s *server) resume(session host.ID) error {
	_, err := s.call("session/resume", `{"sessionId":"%s","commandId":"%s","excludeItems":true}`, session, host.NewID())
	return err
}

func (s *server) startTurn(session host.ID, text string) (remoteTurn, error) {
	t := remoteTurn{s, session.String(), host.NewID().String()}
	_, err := s.call("turn/start", `{"sessionId":"%s","commandId":"%s","input":[{"type":"text","text":"%s"}]}`, t.session, t.turn, text)
	return t, err
}

// remoteTurn is a turn that is running in a server.
type remoteTurn struct {
	server        *server
	session, turn string
}

func (t remoteTurn) Submit(id host.ID, text string) error {
	for {
		_, err := t.server.call("turn/steer",
			`{"sessionId":"%s","commandId":"%s","expectedTurnId":"%s","input":[{"type":"text","text":"%s"}]}`, t.session, id, t.turn, text)
		if !isRefusal(err, "backpressured") {
			return err
		}
	}
}
