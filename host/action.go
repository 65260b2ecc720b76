package host

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
)

// An error of [Runner.Act] is the tool's own answer, unless it matches one of these.
// It can also be a [fold.Deferred], [fold.Sleeping] or [fold.Postponed], which begins a wait.
var (
	ErrOutcomeUnknown = errors.New("the call's outcome is unknown")
	ErrNoEffect       = errors.New("the call had no effect")
)

// Reconciler is a [Runner] whose tools can find out what became of a call. It is asked
// about each call that declares [event.Call.Reconciles] and has lost its answer.
type Reconciler interface {
	// Reconcile must have no effect of its own. An error means that it cannot tell.
	Reconcile(ctx context.Context, action Action) (fold.Reconciled, error)
}

// Limit gives up on the call once it has taken whole, or has gone for silence without
// [Action.Progress]. Zero sets no limit. Its context then ends, and its answer is lost.
func (a Action) Limit(whole, silence time.Duration) {
	a.run.whileOpen(func(r *actionRun) {
		r.silence = silence
		r.expireAfter(&r.stopWhole, whole, "it took longer than %v")
		r.restartSilence()
	})
}

// Progress tells whoever watches the session how the call is getting on. An empty text says only that it is alive.
// Each report that is shown is a commit, so they are thinned out, and the more so the longer the call runs.
func (a Action) Progress(text string) {
	a.run.whileOpen(func(r *actionRun) {
		r.restartSilence()
		if text != "" {
			r.progress = text
			r.showProgress()
		}
	})
}

// Attach adds images to the result that Act is about to return.
func (a Action) Attach(images ...event.Image) {
	a.run.whileOpen(func(r *actionRun) { r.images = append(r.images, event.Input{Images: images}.Clone().Images...) })
}

// AfterLogged has f called once what Act or Reconcile is about to return is durable in the session's log. It may never be.
func (a Action) AfterLogged(f func()) {
	a.run.whileOpen(func(r *actionRun) { r.afterLogged = append(r.afterLogged, f) })
}

func (s *Session) actionOf(job *loop.Job, state *fold.State) Action {
	call, turn := state.CallOf(job.Work)
	return Action{
		Item: job.Work.ID, Call: call, Attempt: job.Work.Attempt,
		Session: s.id, Turn: turn, Labels: state.Header.Pins.Labels(), Workspace: state.Header.Workspace,
	}
}

// prepareAction returns the function that runs a permitted call.
func (s *Session) prepareAction(job *loop.Job, state *fold.State) func() {
	action, runner := s.actionOf(job, state), s.runners.current
	return func() {
		ctx := s.beginRun(job, &action, lostAnswer)
		var result event.Input
		s.guard(func() (err error) {
			if result.Text, err = runner.Act(ctx, action); err != nil && ctx.Err() != nil {
				return lostError{err}
			}
			return err
		}, func(err error) {
			result.Images = action.run.close()
			s.finishAction(job, action, reportOf(result, err), result.Size()+len(action.Args), action.run.logged)
		})
	}
}

// prepareReconcile returns the function that asks the runner what became of a call.
func (s *Session) prepareReconcile(job *loop.Job, state *fold.State) func() {
	action, runner := s.actionOf(job, state), s.runners.current
	cannotTell := func(cause error) fold.Report {
		s.host.warnOfFailure("a tool could not find out what became of a call", cause, "session", s.id, "tool", action.Tool)
		return fold.Reconciled{Finding: event.CannotTell}
	}
	return func() {
		ctx := s.beginRun(job, &action, cannotTell)
		var found fold.Reconciled
		s.guard(func() (err error) {
			if reconciler, ok := runner.(Reconciler); ok {
				found, err = reconciler.Reconcile(ctx, action)
			}
			return err
		}, func(err error) {
			action.run.close()
			switch {
			case err == nil:
				s.finishAction(job, action, found, len(found.Output)+len(action.Args), action.run.logged)
			case ctx.Err() == nil:
				job.Report(cannotTell(err), 0)
			}
		})
	}
}

// finishAction makes the last report of a run, and calls afterLogged once that is stored. A success that
// the session has moved past, or cannot store, is the only word that the effect happened. So it is submitted wherever the session is by then.
func (s *Session) finishAction(job *loop.Job, action Action, report fold.Report, size int, afterLogged func()) {
	logged := job.Finish(report, size)
	if acted, ok := report.(fold.Acted); !logged && ok && acted.Succeeded() && action.Effect != event.ReadOnly {
		err := s.host.inform(s.id, fold.LateResultFor(action.Item), acted.Late(action.Item))
		logged = err == nil || is[*CallError](err)
		if !logged && !is[*NotFoundError](err) {
			s.host.cfg.Logger.Warn("a call succeeded too late, and that could not be recorded", "session", s.id, "call", action.Item, "error", err)
		}
	}
	if logged {
		s.guard(func() error { afterLogged(); return nil }, func(error) {})
	}
}

// reportOf returns what a result of Act, or its error, means for the call.
func reportOf(result event.Input, err error) fold.Report {
	if err == nil {
		return fold.Acted{Output: result.Text, Images: result.Images}
	}
	if errors.Is(err, ErrOutcomeUnknown) {
		return lostAnswer(err)
	}
	if wait, ok := errors.AsType[fold.WaitReport](err); ok {
		return wait
	}
	if errors.Is(err, ErrNoEffect) {
		return fold.Acted{Output: err.Error(), Ending: fold.DidNotRun}
	}
	return fold.Acted{Output: err.Error(), Failed: true}
}

func lostAnswer(cause error) fold.Report {
	return fold.Acted{Output: cause.Error(), Ending: fold.AnswerLost}
}

// lostError reads as its cause, and matches [ErrOutcomeUnknown].
type lostError struct{ error }

func (lostError) Is(target error) bool { return target == ErrOutcomeUnknown }
