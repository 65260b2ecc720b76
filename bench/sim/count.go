package sim

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// count adds an event to the counts of what schedules reach.
func (r *review) count(e event.Event) {
	stats, m := &r.world.stats, r.session.model
	switch e := e.(type) {
	case *event.SessionResumed:
		stats.addIf(ParkedReloads, m.turn.parked() && m.turn.Continues)
	case *event.TurnSuspended:
		stats.addIf(CrashesOutlived, e.Crash)
		stats.addIf(HandOvers, !e.Crash)
	case *event.TurnEnded:
		stats.addIf(EphemeralTurns, r.world.ephemeral)
		stats.addIf(TurnsCarriedOn, e.Terminal == event.Completed && m.turn.suspensions > 0)
		stats.addIf(TurnsEndedByCrash, e.Reason == "crash" && !m.turn.Continues)
		stats.addIf(FourthCrashes, e.Reason == "crash" && m.turn.Continues)
		stats.addIf(CancelsPassedDown, e.Terminal == event.Cancelled && r.session.abandoned(e.Turn))
	case *event.ChildStarted:
		stats.addIf(ChildrenFoundAgain, r.world.children[e.Item].leases > 1)
	case *event.ApprovalRequested:
		stats.addIf(ChildRequests, e.Child != host.ID{})
		stats.addIf(RepeatsAsked, e.Warning != nil)
		stats.addIf(UnseenRepeatsAsked, e.Warning != nil && e.Warning.Earlier.Standing == event.Unseen)
	case *event.PromptRequested:
		stats.addIf(ChildRequests, e.Child != host.ID{})
	case *event.ApprovalResolved:
		stats.addIf(EditedApprovals, e.Args != "")
		stats.addIf(Expiries, e.Expired)
	case *event.TurnStarted:
		stats.addIf(TurnsRetried, e.Retries != host.ID{})
	case *event.WaitBegan:
		stats.addIf(DeferredCalls, e.For == event.ForCall)
		stats.addIf(Sleeps, e.For == event.ForTimer)
		stats.addIf(StepsPostponed, e.Item == host.ID{} && e.Failed)
		stats.addIf(AnswersLost, e.Lost)
	case *event.CallReconciled:
		stats[Reconciliations]++
	case *event.CallResolved:
		stats.addIf(ResolvedByPeople, e.Resolver == event.ByPerson)
		stats.addIf(LateSuccesses, e.Resolver == event.ByResult)
	case *event.ActionPermitted:
		stats.addIf(ParallelChildren, m.call(e.Item).Parallel && slices.ContainsFunc(m.openCalls(), (*modelCall).isRunningChild))
	case *event.ItemEnded:
		stats.addIf(CompactionsInTurn, e.Type == event.Compaction && m.turn != nil)
		if call := m.call(e.ID); call != nil {
			r.countEnd(call, e)
		}
	}
}

func (r *review) countEnd(call *modelCall, e *event.ItemEnded) {
	stats, turn := &r.world.stats, r.session.model.turn
	stats.addIf(UnknownOutcomes, e.OutcomeUnknown && call.Child == "")
	stats.addIf(RerunsRefused, e.OutcomeUnknown && call.cutShort && call.Effect != event.Undeclared && e.Status == event.Failed && e.Failure != "crash")
	stats.addIf(RepeatsRefused, e.Status == event.Failed && call.permits == 0 && len(call.Questions) == 0 && e.Failure != "crash")
	stats.addIf(CallsCompleted, e.Command != host.ID{})
	stats.addIf(CallsDrained, r.session.draining && call.running && !e.OutcomeUnknown)
	stats.addIf(ChildrenAcrossHosts, call.Child != "" && e.Status == event.Completed && turn.suspensions > 0)
}
