package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/refold/refold/host"
)

// crashVariable holds the [crashOrder] of a process that the crash test has started.
const crashVariable = "PEERS_CRASH_ORDER"

// crashContenders are on their default settings.
var crashContenders = []*runtimeContender{refoldRuntime, {"DBOS", openDefaultDBOS}, restateRuntime, adkRuntime}

// crashOrder tells a process its part in one row of the crash table.
type crashOrder struct {
	Role          crashRole
	Failure       failure
	Runtime, Dir  string
	Session, Turn host.ID
	// UnaskedWait is how long a restarted runtime is left alone, to carry the turn on by itself.
	UnaskedWait time.Duration
}

type crashRole uint8

const (
	firstRole crashRole = iota
	restartedRole
	tillRole
)

// crashOutcome is what became of a turn after the restart.
type crashOutcome struct {
	FinishedUnasked bool
	Finished        bool // once the client has asked for its answer
	Payments        int
	// PaymentsAfterResend counts again once the client has sent the same request a second time.
	PaymentsAfterResend int
}

// measureCrashes has something fail between a tool's effect and the storing of its result.
func (s *suite) measureCrashes() error {
	yesOrNo := map[bool]string{true: "yes", false: "no"}
	for _, failure := range failures {
		for _, c := range crashContenders {
			if !s.selects(string(failure), c.name) {
				continue
			}
			var outcome crashOutcome
			_, err := s.inNewDir(func(dir string) (err error) {
				outcome, err = failAndRestart(c, failure, dir, s.unaskedWait)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s, %s: %w", c.name, failure, err)
			}
			s.addRow(crashTable, string(failure), c.name, strconv.Itoa(outcome.Payments), yesOrNo[outcome.Finished],
				yesOrNo[outcome.FinishedUnasked], strconv.Itoa(outcome.PaymentsAfterResend))
		}
	}
	return nil
}

func failAndRestart(c *runtimeContender, failure failure, dir string, unaskedWait time.Duration) (outcome crashOutcome, err error) {
	order := crashOrder{Failure: failure, Runtime: c.name, Dir: dir, Session: host.NewID(), Turn: host.NewID(), UnaskedWait: unaskedWait}
	output, err := order.run()
	switch {
	case failure == killed && !wasKilled(err):
		return outcome, errors.Join(errors.New("the first process was not killed"), err)
	case failure != killed && err != nil:
		return outcome, err
	}
	answeredAtFirst := len(output) > 0
	order.Role = restartedRole
	output, err = order.run()
	if err != nil {
		return outcome, err
	}
	err = json.Unmarshal(output, &outcome)
	outcome.FinishedUnasked = outcome.Finished && (outcome.FinishedUnasked || answeredAtFirst)
	return outcome, err
}

// command returns a new process of this program that carries the order out.
func (o crashOrder) command() (*exec.Cmd, error) {
	self, selfErr := os.Executable()
	encoded, encodeErr := json.Marshal(o)
	cmd := exec.Command(self)
	cmd.Env = []string{crashVariable + "=" + string(encoded)}
	if o.Runtime != restateRuntime.name {
		return cmd, errors.Join(selfErr, encodeErr)
	}
	binary, err := restateBinary()
	cmd.Env = append(cmd.Env, restateVariable+"="+binary)
	return cmd, errors.Join(selfErr, encodeErr, err)
}

// run has a new process group carry the order out. It returns what was printed, once all of the group have ended.
func (o crashOrder) run() ([]byte, error) {
	cmd, err := o.command()
	if err != nil {
		return nil, err
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	limit := time.AfterFunc(3*time.Minute, func() { _ = cmd.Process.Signal(syscall.SIGQUIT) }) // It then prints where it is stuck.
	defer limit.Stop()
	if err := cmd.Wait(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, &stderr)
	}
	return stdout.Bytes(), nil
}

// crashIfChild carries out its order and exits, in a process that the crash test has started.
func crashIfChild() {
	encoded := os.Getenv(crashVariable)
	if encoded == "" {
		return
	}
	var order crashOrder
	exitOnError(json.Unmarshal([]byte(encoded), &order))
	switch order.Role {
	case firstRole:
		exitOnError(order.runFirst())
	case restartedRole:
		exitOnError(order.runRestarted())
	case tillRole:
		exitOnError(order.serveTill())
	}
	os.Exit(0)
}

func (o crashOrder) open(onAnswer func()) (agentRuntime, error) {
	pay, err := o.startTill()
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(crashContenders, func(c *runtimeContender) bool { return c.name == o.Runtime })
	return crashContenders[i].open(o.Dir, &script{onEffect: pay, onAnswer: onAnswer})
}

// runFirst runs the turn, and prints a line if the model gives its answer. It closes the runtime when the turn ends, or at a SIGTERM.
func (o crashOrder) runFirst() error {
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	runtime, err := o.open(func() { fmt.Println("answered") })
	if err != nil {
		return err
	}
	if err := runtime.newSession(o.Session); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() {
		_, err := runtime.runTurn(o.Session, o.Turn)
		ended <- err
	}()
	if o.Failure == lostAnswer {
		err = <-ended
	} else {
		<-terminated.Done()
	}
	return errors.Join(err, runtime.Close())
}

// runRestarted starts the runtime again, leaves it alone, asks it for the answer, and then resends the request.
func (o crashOrder) runRestarted() (err error) {
	answered := make(chan struct{})
	runtime, err := o.open(sync.OnceFunc(func() { close(answered) }))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runtime.Close()) }()

	var outcome crashOutcome
	select {
	case <-answered:
		outcome.FinishedUnasked = true
	case <-time.After(o.UnaskedWait):
	}
	answer, err := runtime.answerOf(o.Session, o.Turn)
	if err != nil {
		return err
	}
	outcome.Finished = answer == answerText
	outcome.Payments, err = o.countPayments()
	if err != nil {
		return err
	}
	if _, err := runtime.runTurn(o.Session, o.Turn); err != nil {
		return err
	}
	outcome.PaymentsAfterResend, err = o.countPayments()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(outcome)
}
