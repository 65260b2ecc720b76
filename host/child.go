package host

import (
	"cmp"
	"errors"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// childRetryDelay is the pause before a parent tries again to reach a child that it cannot have just now.
const childRetryDelay = 250 * time.Millisecond

// ChildSession returns the id of the session that carries out a child call, given that call's item.
func ChildSession(call ID) ID { return fold.ChildSessionFor(call) }

// childJob does one stage of a child call. fold/child.go lists the stages.
type childJob struct {
	*job
	host    *Host
	factory RunnerFactory // the parent's own, if it has one
	role    string
	turn    fold.ChildTurn
	invalid error // why the call cannot be a turn
	child   fold.ChildProgress
}

func (s *Session) newChildJob(j *job) *childJob {
	call := s.state.Turn.Call(j.work.ID)
	c := &childJob{job: j, host: s.host, factory: s.runners.factory, role: call.Item.Call.Child, child: call.Child}
	c.turn, c.invalid = s.state.Turn.ChildTurn(call)
	return c
}

// run tries the stage until it is done, cannot be done, or is no longer wanted. Every part of a stage is safe to repeat.
func (c *childJob) run() {
	stage := c.follow
	if c.work.Kind == fold.StartChild {
		stage = c.create
	}
	for {
		err := stage()
		switch {
		case err == nil, c.ctx.Err() != nil:
			return
		case !isWorthRetrying(err):
			c.report(fold.Acted{Output: "The child session could not do the task: " + err.Error(), Failed: true}, 0)
			return
		}
		if err := c.host.sleep(c.ctx, childRetryDelay); err != nil {
			return
		}
	}
}

// isWorthRetrying reports whether err is about the child's host or store, and not about the child itself.
func isWorthRetrying(err error) bool {
	return errors.Is(err, ErrClosed) || is[*InUseError](err) || is[*NotLoadedError](err) || is[*AppendError](err) ||
		is[*LeaseLostError](err) || is[*LimitError](err) || is[*StorageError](err)
}

func (c *childJob) create() error {
	if c.invalid != nil {
		return c.invalid
	}
	call := c.work.ID
	o := OpenOptions{Command: fold.ChildStartFor(call), NewRunner: c.factory, forEngine: true}
	start := fold.Start{Open: c.host.foldOpen(o), Session: ChildSession(call), Parent: c.session.id, Call: call, Role: c.role}
	if _, err := c.host.start(c.ctx, start, o); err != nil {
		return err
	}
	c.report(fold.ChildCreated{}, 0)
	return nil
}

// follow gives the child its turn and the answer that it waits for, and reports on it until it ends or asks again.
func (c *childJob) follow() error {
	child, err := c.host.loadForEngine(c.ctx, ChildSession(c.work.ID), c.factory)
	if err != nil {
		return err
	}
	turn := fold.ChildTurnFor(c.work.ID)
	if _, err := child.Submit(c.ctx, turn, c.turn); err != nil {
		return err
	}
	if answer := c.child.Answer; c.child.Answered > 0 {
		if _, err := child.Submit(c.ctx, answer.ID(), answer); err != nil {
			return err
		}
	}
	changes := &childWatcher{changed: make(chan struct{}, 1)}
	child.later(func() { child.follow(changes, nil) })
	defer child.later(func() { child.unfollow(changes) })
	for {
		done, err := c.reportOn(child, turn)
		if done || err != nil {
			return err
		}
		select {
		case <-changes.changed:
		case <-c.ctx.Done():
			return c.ctx.Err()
		}
	}
}

// reportOn reports what the child's turn has come to, and whether that ends the stage.
func (c *childJob) reportOn(child *Session, turn ID) (done bool, err error) {
	view, err := child.View(c.ctx)
	if err != nil {
		return false, err
	}
	if !view.Unfinished(turn) {
		result, err := view.Result(c.ctx, turn)
		if err != nil {
			return false, err
		}
		c.reportUsage(view, result.Usage)
		c.report(fold.ChildEnded(result.TurnEnded, result.Answer), len(result.Answer))
		return true, nil
	}
	running := view.state.Turn
	if running == nil || running.ID != turn {
		return false, nil
	}
	c.reportUsage(view, running.Usage)
	if running.Waiting == nil {
		return false, nil
	}
	c.report(fold.ChildAsked{Request: *running.Waiting}, 0)
	return true, nil
}

func (c *childJob) reportUsage(child *View, usage *event.Usage) {
	if usage != nil {
		c.report(fold.ChildUsed{Model: cmp.Or(child.ContextUsage().Model, child.Model.ID), Usage: *usage}, 0)
	}
}

// childWatcher is a [Follower] that signals each event of a child that its parent must know of.
type childWatcher struct{ changed chan struct{} }

func (w *childWatcher) Observe(e ViewEvent) {
	switch e.Fact.(type) {
	case *event.UsageReported, *event.ApprovalRequested, *event.PromptRequested, *event.TurnEnded, *event.TurnUnqueued:
		signal(w.changed)
	}
}

func (w *childWatcher) Closed(error) { signal(w.changed) }
