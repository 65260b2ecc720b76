package fold_test

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// This file has the driver's verbs for outcomes, waits and child sessions.

func (d *driver) duration(text string) time.Duration {
	duration, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil {
		d.t.Fatal(err)
	}
	return duration
}

func (d *driver) until(due event.Time) string {
	return (time.Duration(due-d.env.Now) * time.Millisecond).String()
}

// setPatience reads the options of a host that starts or resumes the session.
func (d *driver) setPatience(w words) {
	d.env.RetryFor, d.env.ApprovalTimeout = d.duration(w.options["retryFor"]), d.duration(w.options["approvalTimeout"])
	d.env.Unattended, d.env.StoreFailed = w.options["unattended"] != "", w.options["storeFailed"] != ""
	d.setSuspects(w.options["suspects"])
}

// setSuspects says how many other suspects the host is running.
func (d *driver) setSuspects(count string) {
	var running int
	_, _ = fmt.Sscan(count, &running)
	d.env.AdmitSuspect = func(others int, _ bool) bool { return running <= others }
}

// declare gives a call of a reply what the line says of its tool.
func (d *driver) declare(call *event.Call, declared string, w words) {
	call.SameEffect, call.Formerly = strings.Fields(w.options["sameEffect"]), strings.Fields(w.options["formerly"])
	call.Reconciles, call.SettleMs = w.options["reconcile"] != "", d.duration(w.options["reconcile"]).Milliseconds()
	call.ApprovalTimeoutMs = d.duration(w.options["approvalTimeout"]).Milliseconds()
	call.ByClient = declared == "client"
	if declared == "parallel" {
		call.Child, call.Gate, call.Parallel = call.Tool, event.Exempt, true
	}
	if call.Child != "" && call.Args == "" {
		call.Args = `{"prompt":"do it"}`
	}
}

func (d *driver) callCommand(verb string, w words) fold.Command {
	call := cmp.Or(d.id(w.options["call"]), d.call)
	switch verb {
	case "complete":
		return fold.CompleteCall{Call: call, Result: w.at(1), Failed: w.at(2) == "failed", By: w.options["by"]}
	case "resolve":
		return fold.ResolveCall{Call: call, Happened: w.at(1) == "happened", Result: w.at(2), By: w.options["by"]}
	case "retry-turn":
		return fold.RetryTurn{Turn: d.id(w.options["turn"])}
	}
	return nil
}

func (d *driver) callReport(verb string, w words) fold.Report {
	patience := map[string]fold.Patience{"glitch": fold.Glitch, "scheduled": fold.Scheduled}[w.at(1)]
	postponed := fold.Postponed{Reason: w.at(0), Patience: patience, After: d.duration(w.options["after"])}
	switch verb {
	case "lost":
		return fold.Acted{Output: w.at(0), Ending: fold.AnswerLost}
	case "unrun":
		return fold.Acted{Output: w.at(0), Ending: fold.DidNotRun}
	case "defer":
		return fold.Deferred{For: d.duration(w.at(0))}
	case "sleep":
		return fold.Sleeping{For: d.duration(w.at(0))}
	case "postpone":
		return postponed
	case "outage":
		return fold.Replied{Postponed: &postponed}
	case "found":
		return fold.Reconciled{Finding: event.Standing(w.at(0)), Output: w.at(1)}
	case "child-lost":
		return fold.ChildLost{Reason: "it was deleted"}
	case "child-stopped":
		return fold.ChildFinished{Ended: event.TurnEnded{Terminal: event.Cancelled}}
	}
	return nil
}

func (d *driver) controlCalls(verb string, w words) {
	launch := func() { d.record(fold.Launch(d.state, d.env), nil) }
	switch verb {
	case "clock": // Time passes, and no host notices.
		d.env.Now += event.Time(d.duration(w.at(0)).Milliseconds())
	case "wake": // A timer fires at the first deadline.
		d.env.Now = max(d.env.Now, d.state.Deadline())
		launch()
	case "lingering":
		d.env.Lingering = w.at(0) == "yes"
		launch()
	case "suspects":
		d.setSuspects(w.at(0))
	case "no-runner":
		d.record(fold.RunnerFailed(d.state, "the factory failed", d.env), nil)
	case "import":
		d.record(fold.EndImported(d.state, d.env), nil)
		d.record(fold.ForgetSinks(d.state, d.env), nil)
	case "fork":
		d.fork(d.id(w.options["turn"]))
	case "spawn":
		d.spawn(d.work(d.id(w.at(0))))
	case "follow":
		d.follow(d.work(d.id(w.at(0))))
	case "status":
		d.printStatus()
	default:
		d.t.Fatalf("unknown verb %q", verb)
	}
}

// fork goes on in a fork of the session.
func (d *driver) fork(turn event.ID) {
	source, request := d.state, fold.ForkOf{Open: fold.Open{Command: d.id(fmt.Sprint("fork", int64(d.env.Now)))}, Source: d.state.Header.Session, Turn: turn}
	cut, isCut := &fold.State{}, request.Cut(source)
	for !isCut(cut) {
		if err := cut.Apply(d.log[cut.Header.Seq]); err != nil {
			d.t.Fatal(err)
		}
	}
	d.state, d.log = cut, d.log[:cut.Header.Seq:cut.Header.Seq]
	d.record(fold.Fork(cut, &source.Header, nil, request, d.env))
	d.out = nil
	d.record(fold.CopyGuard(cut, source, d.env), nil)
}

// spawn makes the child of a call, and starts its turn.
func (d *driver) spawn(work fold.Work) {
	child := newDriver(d.t)
	child.names, child.numbered, child.prefix = d.names, d.numbered, d.prefix+string(rune('a'+len(d.children)))
	if d.children == nil {
		d.children = map[event.ID]*driver{}
	}
	d.children[work.ID] = child
	turn, err := d.state.Turn.ChildTurn(d.state.Turn.Call(work.ID))
	if err != nil {
		d.t.Fatal(err)
	}
	d.tellOf(work, fold.ChildCreated{})
	d.inChild(work.ID, func(child *driver) {
		start := fold.Start{Open: fold.Open{Command: fold.ChildStartFor(work.ID)}, Session: fold.ChildSessionFor(work.ID), Parent: d.state.Header.Session, Call: work.ID}
		state, events, err := fold.Create(start, &d.state.Header, child.env)
		child.state = state
		child.record(events, err)
		child.submit(fold.ChildTurnFor(work.ID), turn, words{})
		child.out = nil
	})
}

// inChild does something in the child of a call, on the same host. It passes up what the child resolves.
func (d *driver) inChild(call event.ID, do func(child *driver)) {
	child := d.children[call]
	draft, logged := child.env.Draft, len(child.log)
	child.env, child.out = d.env, nil
	child.env.Draft = draft
	child.env.Ancestors = fold.Ancestors{
		Modes:     append([]event.Mode{d.state.Header.Mode.Mode}, d.env.Ancestors.Modes...),
		Guards:    append([]event.Guard{d.state.Guard}, d.env.Ancestors.Guards...),
		CallEnded: d.state.Turn == nil || d.state.Turn.Call(call) == nil,
	}
	var waited fold.Wait
	if child.state != nil {
		waited = child.state.WaitOfChild()
	}
	do(child)
	d.env.Now = child.env.Now
	if wake, ok := child.state.WakesParent(waited, d.env.Now); ok && !child.env.Ancestors.CallEnded {
		d.submit(wake.ID(), wake, words{})
	}
	for _, line := range child.out {
		d.out = append(d.out, "child: "+line)
	}
	for _, record := range child.log[logged:] {
		if resolved, ok := record.Event.(*event.CallResolved); ok {
			command := fold.ChildResolved(*resolved)
			d.submit(command.ID(), command, words{})
		}
	}
}

// follow gives a child its answer, looks at it once, and reports what it has come to.
func (d *driver) follow(work fold.Work) {
	d.inChild(work.ID, func(child *driver) {
		if work.Kind == fold.FollowChild {
			if progress := d.state.Turn.Call(work.ID).Child; progress.Answered > 0 && child.state.Waiting() != nil {
				child.submit(progress.Answer.ID(), progress.Answer, words{})
			}
		}
		child.record(fold.Launch(child.state, child.env), nil)
	})
	child := d.children[work.ID].state
	if child.ReadyToReport() {
		d.tellOf(work, fold.ChildFinished{Ended: *child.Header.LastTurn, Answer: "the answer", Effects: child.ChildEffects()})
		return
	}
	d.tellOf(work, fold.ChildProgressed{Effects: child.ChildEffects()})
	if request := child.Waiting(); request != nil {
		d.tellOf(work, fold.ChildAsked{Request: *request})
	} else {
		d.tellOf(work, fold.ChildWaiting{Wait: child.WaitOfChild()})
	}
}

var workNames = map[fold.WorkKind]string{
	fold.CallModel: "callModel", fold.RunAction: "runAction", fold.Summarize: "summarize", fold.StartChild: "startChild",
	fold.FollowChild: "followChild", fold.CollectChild: "collectChild", fold.Reconcile: "reconcile",
}

// printStatus prints what a host and a list would want to know.
func (d *driver) printStatus() {
	var parts []string
	for _, work := range d.state.Work() {
		parts = append(parts, workNames[work.Kind]+" "+d.names[work.ID.String()])
	}
	for _, wait := range d.state.Waits() {
		parts = append(parts, fmt.Sprint("waits for ", wait.Kind, " ", d.names[wait.ID.String()]))
	}
	for _, call := range d.state.UnknownCalls() {
		parts = append(parts, "unknown "+d.names[call.Item.String()])
	}
	if due := d.state.Deadline(); due != 0 {
		parts = append(parts, "deadline in "+d.until(due))
	}
	if d.state.Parked(d.env) {
		parts = append(parts, "parked")
	}
	if d.state.NeedsHost(fold.Adopting, d.env) {
		parts = append(parts, "needs a host")
	}
	d.out = append(d.out, cmp.Or(strings.Join(parts, "; "), "nothing"))
}

// describe prints an event that the driver has no other form for.
func (d *driver) describe(e event.Event) string {
	switch e := e.(type) {
	case *event.ActionPermitted:
		d.call = e.Item
	case *event.WaitBegan:
		d.call = cmp.Or(e.Item, d.call)
		text := fmt.Sprint(e.For, " ", cmp.Or(e.Item, e.Turn))
		if e.Due != 0 {
			text += " for " + d.until(e.Due)
		}
		if e.Reconcile {
			text += ", then reconcile"
		}
		return text
	case *event.WaitEnded:
		return cmp.Or(e.Item, e.Turn).String()
	case *event.CallResolved:
		text := strings.TrimSpace(fmt.Sprint(e.Call.Item, " ", e.Call.Standing, " by ", e.Resolver, " ", e.By))
		if e.Overrides {
			text += ", overriding"
		}
		return text
	case *event.EffectsGuarded:
		var calls []string
		for _, call := range e.Guard.Calls {
			calls = append(calls, fmt.Sprint(call.Item, " ", call.Standing))
		}
		return fmt.Sprintf("[%s] and %d done", strings.Join(calls, ", "), len(e.Done.Calls))
	}
	return flat(e)
}
