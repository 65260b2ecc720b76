package bench

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// Binary is the path of the refold command. Each of its methods measures a new process.
type Binary string

// Build compiles the refold command into dir.
func Build(dir string) (Binary, error) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/refold/refold").Output()
	if err != nil {
		return "", fmt.Errorf("find the refold module: %w", err)
	}
	path := filepath.Join(dir, "refold")
	if out, err := exec.Command("go", "build", "-C", string(bytes.TrimSpace(module)), "-o", path, "./cmd/refold").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build refold: %w\n%s", err, out)
	}
	return Binary(path), nil
}

// serve runs refold serve for as long as use does. It gets none of the user's settings.
func (b Binary) serve(flags []string, use func(*server) error) error {
	cmd := exec.Command(string(b), append([]string{"serve"}, flags...)...)
	cmd.Env = []string{"HOME=" + filepath.Dir(string(b))}
	s, err := spawn(cmd)
	if err != nil {
		return err
	}
	return errors.Join(use(s), s.Close())
}

func (s Stored) flags() []string { return []string{"--data-dir", s.Dir} }

// Resume times a process from its spawn to the ack of a resume of the first session.
func (b Binary) Resume(stored Stored) (took time.Duration, err error) {
	began := time.Now()
	err = b.serve(stored.flags(), func(s *server) error {
		err := s.resume(stored.Sessions[0])
		took = time.Since(began)
		return err
	})
	return took, err
}

// Kill has a process resume the first session and take that many steers, and then kills it in mid-turn.
func (s Stored) Kill(steers int) error {
	process, err := spawnSteerable(s.Dir)
	if err != nil {
		return err
	}
	err = steer(process, s.Sessions[0], steers)
	return errors.Join(err, process.kill())
}

// steer has a server resume a session, start a turn and take that many steers.
func steer(s *server, session host.ID, steers int) error {
	if err := s.resume(session); err != nil {
		return err
	}
	turn, err := s.startTurn(session, commandText)
	if err != nil {
		return err
	}
	_, err = Drive([]Session{turn}, 8, Limit{Commands: steers, Time: time.Minute})
	return err
}

// Page times a page of 100 events from the middle of the first session, which is not loaded.
func (b Binary) Page(stored Stored) (time.Duration, error) {
	middle := host.Cursor{Session: stored.Sessions[0], Seq: event.Seq(stored.Events / 2)}
	return b.query(stored, 100, "view/page", fmt.Sprintf(`{"sessionId":"%s","cursor":"%s","limit":100}`, middle.Session, middle))
}

// List times the first page of the list of sessions.
func (b Binary) List(stored Stored) (time.Duration, error) {
	return b.query(stored, min(50, len(stored.Sessions)), "session/list", `{"limit":50}`)
}

// query times a process's first request, and checks how many rows it got.
func (b Binary) query(stored Stored, rows int, method, params string) (took time.Duration, err error) {
	err = b.serve(stored.flags(), func(s *server) error {
		began := time.Now()
		result, err := s.call(method, "%s", params)
		took = time.Since(began)
		if err != nil {
			return err
		}
		var page struct{ Events, Sessions []json.RawMessage }
		if err := json.Unmarshal(result, &page); err != nil {
			return err
		}
		if got := len(page.Events) + len(page.Sessions); got != rows {
			return fmt.Errorf("%s gave %d rows, want %d", method, got, rows)
		}
		return nil
	})
	return took, err
}

// Idle returns the memory of a process that has just resumed every session.
func (b Binary) Idle(stored Stored) (memory Memory, err error) {
	err = b.serve(stored.flags(), func(s *server) (err error) {
		for _, session := range stored.Sessions {
			if err := s.resume(session); err != nil {
				return err
			}
		}
		memory, err = s.memory()
		return err
	})
	return memory, err
}
