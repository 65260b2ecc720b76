package host

import (
	"cmp"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// ChildSession returns the id of the session that carries out a child call, given that call's item.
func ChildSession(call ID) ID { return fold.ChildSessionFor(call) }

// childJob does one stage of a child call. fold/child.go lists the stages.
type childJob struct {
	*loop.Job
	host    *Host
	parent  ID
	id      ID // the child's
	turnID  ID
	open    OpenOptions // with the parent's own factory, if it has one
	role    string
	turn    fold.ChildTurn
	invalid error // why the call cannot be a turn
	child   fold.ChildProgress
	effects fold.ChildEffects // that the child was last seen to have had, while it could not yet report
}

func (s *Session) newChildJob(job *loop.Job, state *fold.State) *childJob {
	c := &childJob{
		Job: job, host: s.host, parent: s.id, id: ChildSession(job.Work.ID), turnID: fold.ChildTurnFor(job.Work.ID),
		open: OpenOptions{NewRunner: s.runners.factory, user: loop.Engine, forParent: true},
	}
	if job.Work.Kind != fold.CollectChild {
		call := state.Turn.Call(job.Work.ID)
		c.role, c.child = call.Item.Call.Child, call.Child
		c.turn, c.invalid = state.Turn.ChildTurn(call)
	}
	return c
}

// run tries the stage until it is done, cannot be done, or is no longer wanted. Every part of a stage is safe to repeat.
func (c *childJob) run() {
	stage := map[fold.WorkKind]func() error{fold.StartChild: c.create, fold.FollowChild: c.follow, fold.CollectChild: c.collect}[c.Work.Kind]
	switch err := c.host.persist(c.Context(), stage); {
	case err == nil, c.Context().Err() != nil, c.host.Closing():
	case c.Work.Kind == fold.CollectChild, c.Work.Kind == fold.FollowChild && (is[*NotFoundError](err) || is[*CorruptError](err)):
		c.finish(fold.ChildLost{Reason: err.Error(), Effects: c.effects}, 0)
	default:
		c.Report(fold.Acted{Output: "The child session could not do the task: " + err.Error(), Failed: true}, 0)
	}
}

// finish makes the last report on a child. An ephemeral child is then closed, since it would never unload.
func (c *childJob) finish(report fold.Report, size int) {
	stored := c.Finish(report, size)
	if child := c.host.sessions.get(c.id); stored && child != nil && !c.host.Durable() {
		_ = child.Close(c.host.lifetime)
	}
}

// closeChildrenOfCalls is for an ephemeral session that has closed, and so will not hear from its children.
func (h *Host) closeChildrenOfCalls(parent ID) {
	for _, child := range h.sessions.childrenOf(parent) {
		if child.Summary().Call != (ID{}) {
			h.background.Go(func() { _ = child.Close(h.lifetime) })
		}
	}
}

func (c *childJob) create() error {
	if c.invalid != nil {
		return c.invalid
	}
	call, o := c.Work.ID, c.open
	o.Command = fold.ChildStartFor(call)
	start := fold.Start{Open: c.host.foldOpen(o), Session: c.id, Parent: c.parent, Call: call, Role: c.role}
	if _, err := c.host.start(c.Context(), start, o, start.CheckRetry); err != nil {
		return err
	}
	c.Report(fold.ChildCreated{}, 0)
	return nil
}

// follow gives the child its turn and the answer that it waits for, and reports on it until it ends or asks again.
func (c *childJob) follow() error {
	if err := c.submit(c.turnID, c.turn); err != nil {
		return err
	}
	if answer := c.child.Answer; c.child.Answered > 0 {
		if err := c.submit(answer.ID(), answer); err != nil {
			return err
		}
	}
	var last *View
	err := c.host.following(routedSource{c.host, c.id, fold.Running, c.open}).Until(c.Context(), concernsParent, func(child *View) (bool, error) {
		last = child
		return !child.Unfinished(c.turnID) || c.reportProgress(child), nil
	})
	if err != nil || last.Unfinished(c.turnID) {
		return err
	}
	result, err := last.Result(c.Context(), c.turnID)
	if err == nil {
		last, err = c.awaitLastWord(last)
	}
	if err != nil {
		return err
	}
	c.reportUsage(last, result.Usage)
	c.finish(fold.ChildFinished{Ended: result.TurnEnded, Answer: result.Answer, Effects: stored.StateOf(last).ChildEffects()}, len(result.Answer))
	return nil
}

// collect stops the child of a call that has been stopped, and reports what it had done.
func (c *childJob) collect() error {
	child, err := c.host.currentView(c.Context(), c.id)
	if err != nil {
		return err
	}
	if child.Unfinished(c.turnID) {
		id, withdraw := event.Derive(c.turnID, "withdrawal"), Withdraw{Turn: c.turnID}
		err := c.submit(id, withdraw)
		if is[*Rejection](err) { // The child's pins may keep this host from loading it, and it must stop all the same.
			err = c.host.submitAsEngine(c.Context(), c.id, id, withdraw, visitOnly)
		}
		if err != nil && !is[*Rejection](err) {
			return err
		}
	}
	if child, err = c.awaitLastWord(child); err != nil {
		return err
	}
	c.finish(fold.ChildFinished{Effects: stored.StateOf(child).ChildEffects()}, 0)
	return nil
}

// awaitLastWord returns the child once its effects are final, which they are not while its own children have yet to report.
// No view event tells of those reports, and few children have any to wait for, so it looks again after a pause.
func (c *childJob) awaitLastWord(child *View) (_ *View, err error) {
	h, ctx := c.host, c.Context()
	for pause := time.Duration(0); !stored.StateOf(child).ReadyToReport(); pause = min(2*pause+time.Millisecond, unreachableDelay) {
		c.effects = stored.StateOf(child).ChildEffects()
		if _, err := h.revive(ctx, c.id, fold.Running, c.open); err != nil && !is[*InUseError](err) {
			return nil, err
		}
		if pause > 0 {
			if err := clock.Sleep(ctx, h.cfg.Clock, pause); err != nil {
				return nil, err
			}
		}
		if child, err = h.currentView(ctx, c.id); err != nil {
			return nil, err
		}
	}
	return child, nil
}

func (c *childJob) submit(id ID, command Command) error {
	return c.host.submitAsEngine(c.Context(), c.id, id, command, c.open)
}

// concernsParent reports whether a parent must know of an event of its child.
func concernsParent(e ViewEvent) bool {
	switch fact := e.Fact.(type) {
	case *event.UsageReported, *event.ApprovalRequested, *event.PromptRequested, *event.WaitBegan, *event.TurnEnded, *event.TurnUnqueued:
		return true
	case *event.ItemEnded:
		return fact.Type == event.ToolCall // It may have left only waits, or an unknown outcome.
	}
	return false
}

// reportProgress reports what a child's unfinished turn has come to, and whether that ends the stage.
func (c *childJob) reportProgress(child *View) (done bool) {
	state := stored.StateOf(child)
	if state.Turn == nil || state.Turn.ID != c.turnID {
		return false
	}
	c.reportUsage(child, state.Turn.Usage)
	c.Report(fold.ChildProgressed{Effects: state.ChildEffects()}, 0)
	if request := state.Waiting(); request != nil {
		c.Report(fold.ChildAsked{Request: *request}, 0)
		return true
	}
	c.Report(fold.ChildWaiting{Wait: state.WaitOfChild()}, 0) // If the parent then waits too, that cancels this job.
	return false
}

func (c *childJob) reportUsage(child *View, usage *event.Usage) {
	if usage != nil {
		c.Report(fold.ChildUsed{Model: cmp.Or(child.ContextUsage().Model, child.Model.ID), Usage: *usage}, 0)
	}
}
