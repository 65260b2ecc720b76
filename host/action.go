package host

import (
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
)

// prepareAction returns the function that runs a permitted call.
func (s *Session) prepareAction(job *loop.Job, state *fold.State) func() {
	header, turn, runner := &state.Header, state.Turn, s.runners.current
	action := Action{
		Item: job.Work.ID, Call: *turn.Call(job.Work.ID).Item.Call,
		Session: s.id, Turn: turn.ID, Labels: header.Pins.Labels(), Workspace: header.Workspace,
	}
	return func() {
		var acted fold.Acted
		s.guard(func() (err error) {
			acted.Output, err = runner.Act(job.Context(), action)
			return err
		}, func(err error) {
			if err != nil {
				acted = fold.Acted{Output: err.Error(), Failed: true}
			}
			job.Report(acted, len(acted.Output)+len(action.Args))
		})
	}
}
