package host

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
)

// prepareStep returns the function that makes a model call or a summary.
func (s *Session) prepareStep(job *loop.Job, state *fold.State) func() {
	runner, step := s.runners.current, newStep(job, state)
	return func() {
		replied := fold.Replied{Model: step.Model}
		s.guard(func() (err error) {
			replied.Reply, err = runner.Step(job.Context(), step)
			return err
		}, func(err error) {
			if postponed, ok := errors.AsType[fold.Postponed](err); ok {
				replied.Postponed = &postponed
			} else {
				replied.Failure = turnError(err)
			}
			summary, streamed := step.call.TakeOutput()
			replied.Summary = summary
			job.Report(replied, streamed+replied.Reply.Size())
		})
	}
}

func turnError(err error) *event.TurnError {
	if failure, ok := errors.AsType[*event.TurnError](err); ok || err == nil {
		return failure
	}
	if is[*CorruptError](err) {
		return &event.TurnError{Kind: event.LogError, Message: err.Error()}
	}
	return &event.TurnError{Kind: event.ModelError, Message: err.Error()}
}

// guard calls done with how call ended, even if it panicked or ended its goroutine.
func (s *Session) guard(call func() error, done func(error)) {
	var err error = lostError{errGoroutineEnded}
	defer func() {
		if cause := recover(); cause != nil {
			err = lostError{fmt.Errorf("the runner panicked: %v", cause)}
			s.host.cfg.Logger.Error("the runner panicked", "session", s.id, "stack", string(debug.Stack()))
		}
		done(err)
	}()
	err = call()
}

var errGoroutineEnded = errors.New("the runner ended its goroutine")
