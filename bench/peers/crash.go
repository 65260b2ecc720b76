package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/refold/refold/host"
)

// crashVariable holds the [crashOrder] of a process that the crash test has started.
const crashVariable = "PEERS_CRASH_ORDER"

// crashContenders are on their default settings, but for the one that says otherwise.
var crashContenders = []*runtimeContender{
	refoldRuntime,
	{"Refold, with a pool", openPooledAgent},
	{"DBOS", openDefaultDBOS},
	adkRuntime,
}

// crashOrder tells a process which runtime it is, and whether it runs before the crash or after.
type crashOrder struct {
	Runtime, Dir  string
	Session, Turn host.ID
	Restarted     bool
	// UnaskedWait is how long a restarted runtime is left alone, to carry the turn on by itself.
	UnaskedWait time.Duration
}

// crashOutcome is what became of a turn after the restart.
type crashOutcome struct {
	CarriedOnUnasked bool
	Finished         bool // once the client has asked for its answer
	Effects          int
	// EffectsAfterResend counts again once the client has sent the same request a second time.
	EffectsAfterResend int
}

// measureCrashes kills each runtime between a tool's effect and the storing of its result.
func (s *suite) measureCrashes() error {
	yesOrNo := map[bool]string{true: "yes", false: "no"}
	for _, c := range crashContenders {
		var outcome crashOutcome
		_, err := s.inNewDir(func(dir string) (err error) {
			outcome, err = crashAndRestart(c, dir, s.unaskedWait)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		s.addRow(crashTable, c.name, yesOrNo[outcome.Finished], strconv.Itoa(outcome.Effects),
			yesOrNo[outcome.CarriedOnUnasked], strconv.Itoa(outcome.EffectsAfterResend))
	}
	return nil
}

func crashAndRestart(c *runtimeContender, dir string, unaskedWait time.Duration) (outcome crashOutcome, err error) {
	order := crashOrder{Runtime: c.name, Dir: dir, Session: host.NewID(), Turn: host.NewID(), UnaskedWait: unaskedWait}
	if _, err := order.spawn(); !wasKilled(err) {
		return outcome, errors.Join(errors.New("the first process was not killed"), err)
	}
	order.Restarted = true
	output, err := order.spawn()
	if err != nil {
		return outcome, err
	}
	err = json.Unmarshal(output, &outcome)
	return outcome, err
}

func wasKilled(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}

// spawn has a new process of this program carry the order out, and returns what it printed.
func (o crashOrder) spawn() ([]byte, error) {
	self, selfErr := os.Executable()
	encoded, encodeErr := json.Marshal(o)
	if err := errors.Join(selfErr, encodeErr); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = []string{crashVariable + "=" + string(encoded)}
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("the process did not end: %w", ctx.Err())
	}
	return output, err
}

// crashIfChild carries out its order and exits, in a process that the crash test has started.
func crashIfChild() {
	encoded := os.Getenv(crashVariable)
	if encoded == "" {
		return
	}
	var order crashOrder
	exitOnError(json.Unmarshal([]byte(encoded), &order))
	if order.Restarted {
		exitOnError(order.recoverTurn())
	} else {
		exitOnError(order.dieInTurn())
	}
	os.Exit(0)
}

func (o crashOrder) open(s *script) (agentRuntime, error) {
	i := slices.IndexFunc(crashContenders, func(c *runtimeContender) bool { return c.name == o.Runtime })
	return crashContenders[i].open(o.Dir, s)
}

// dieInTurn runs a turn whose tool kills the process once it has had its effect.
func (o crashOrder) dieInTurn() error {
	runtime, err := o.open(&script{onEffect: func() error {
		if err := o.recordEffect(); err != nil {
			return err
		}
		if err := syscall.Kill(os.Getpid(), syscall.SIGKILL); err != nil {
			return err
		}
		select {} // The tool must not return, however late the signal arrives.
	}})
	if err != nil {
		return err
	}
	if err := runtime.newSession(o.Session); err != nil {
		return err
	}
	_, err = runtime.runTurn(o.Session, o.Turn)
	return err
}

// recoverTurn starts the runtime again, leaves it alone, asks it for the answer, and then resends the request.
func (o crashOrder) recoverTurn() (err error) {
	answered := make(chan struct{})
	runtime, err := o.open(&script{onEffect: o.recordEffect, onAnswer: sync.OnceFunc(func() { close(answered) })})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runtime.Close()) }()

	var outcome crashOutcome
	select {
	case <-answered:
		outcome.CarriedOnUnasked = true
	case <-time.After(o.UnaskedWait):
	}
	answer, err := runtime.answerOf(o.Session, o.Turn)
	if err != nil {
		return err
	}
	outcome.Finished = answer == answerText
	outcome.Effects, err = o.countEffects()
	if err != nil {
		return err
	}
	if _, err := runtime.runTurn(o.Session, o.Turn); err != nil {
		return err
	}
	outcome.EffectsAfterResend, err = o.countEffects()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(outcome)
}

// recordEffect is the tool's effect: a new file, which no runtime knows of.
func (o crashOrder) recordEffect() error {
	file, err := os.CreateTemp(o.Dir, "effect-")
	if err != nil {
		return err
	}
	return file.Close()
}

func (o crashOrder) countEffects() (int, error) {
	files, err := filepath.Glob(filepath.Join(o.Dir, "effect-*"))
	return len(files), err
}
