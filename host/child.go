package host

import (
	"cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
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
	open    OpenOptions // with the parent's own factory, if it has one
	role    string
	turn    fold.ChildTurn
	invalid error // why the call cannot be a turn
	child   fold.ChildProgress
}

func (s *Session) newChildJob(job *loop.Job, state *fold.State) *childJob {
	call := state.Turn.Call(job.Work.ID)
	c := &childJob{
		Job: job, host: s.host, parent: s.id, role: call.Item.Call.Child, child: call.Child,
		open: OpenOptions{NewRunner: s.runners.factory, user: loop.Engine, forParent: true},
	}
	c.turn, c.invalid = state.Turn.ChildTurn(call)
	return c
}

// run tries the stage until it is done, cannot be done, or is no longer wanted. Every part of a stage is safe to repeat.
func (c *childJob) run() {
	stage := c.follow
	if c.Work.Kind == fold.StartChild {
		stage = c.create
	}
	err := c.host.persist(c.Context(), stage)
	if err != nil && c.Context().Err() == nil && !c.host.Closing() {
		c.Report(fold.Acted{Output: "The child session could not do the task: " + err.Error(), Failed: true}, 0)
	}
}

func (c *childJob) create() error {
	if c.invalid != nil {
		return c.invalid
	}
	call, o := c.Work.ID, c.open
	o.Command = fold.ChildStartFor(call)
	start := fold.Start{Open: c.host.foldOpen(o), Session: ChildSession(call), Parent: c.parent, Call: call, Role: c.role}
	if _, err := c.host.start(c.Context(), start, o); err != nil {
		return err
	}
	c.Report(fold.ChildCreated{}, 0)
	return nil
}

// follow gives the child its turn and the answer that it waits for, and reports on it until it ends or asks again.
func (c *childJob) follow() error {
	if err := c.submit(fold.ChildTurnFor(c.Work.ID), c.turn); err != nil {
		return err
	}
	if answer := c.child.Answer; c.child.Answered > 0 {
		if err := c.submit(answer.ID(), answer); err != nil {
			return err
		}
	}
	child := c.host.following(routedSource{c.host, ChildSession(c.Work.ID), fold.Awaiting, c.open})
	return child.Until(c.Context(), concernsParent, c.reportOn)
}

func (c *childJob) submit(id ID, command Command) error {
	in, began, err := c.host.intake(id, command)
	if err == nil {
		_, err = c.host.deliver(c.Context(), ChildSession(c.Work.ID), in, c.open, began)
	}
	return err
}

// concernsParent reports whether a parent must know of an event of its child.
func concernsParent(e ViewEvent) bool {
	switch e.Fact.(type) {
	case *event.UsageReported, *event.ApprovalRequested, *event.PromptRequested, *event.TurnEnded, *event.TurnUnqueued:
		return true
	}
	return false
}

// reportOn reports what the child's turn has come to, and whether that ends the stage.
func (c *childJob) reportOn(child *View) (done bool, err error) {
	turn := fold.ChildTurnFor(c.Work.ID)
	if !child.Unfinished(turn) {
		result, err := child.Result(c.Context(), turn)
		if err != nil {
			return false, err
		}
		c.reportUsage(child, result.Usage)
		c.Report(fold.ChildEnded(result.TurnEnded, result.Answer), len(result.Answer))
		return true, nil
	}
	running := stored.StateOf(child).Turn
	if running == nil || running.ID != turn {
		return false, nil
	}
	c.reportUsage(child, running.Usage)
	if running.Waiting == nil {
		return false, nil
	}
	c.Report(fold.ChildAsked{Request: *running.Waiting}, 0)
	return true, nil
}

func (c *childJob) reportUsage(child *View, usage *event.Usage) {
	if usage != nil {
		c.Report(fold.ChildUsed{Model: cmp.Or(child.ContextUsage().Model, child.Model.ID), Usage: *usage}, 0)
	}
}
