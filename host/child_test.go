package host_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

var research = event.Call{Tool: "research", Child: "research", Gate: event.Exempt, Args: `{"prompt":"look into it"}`}

// delegate starts a turn whose first reply is a child call, and returns the turn and the child.
func (w *world) delegate(parent *host.Session) (turn, child host.ID) {
	w.Helper()
	turn = w.submit(parent, say("ask")).Subject
	w.call(research)
	return turn, host.ChildSession(w.view(parent).Running().Calls[0].ID)
}

func (w *world) viewByID(id host.ID) *host.View {
	w.Helper()
	w.settle()
	view, err := w.View(w.Context(), id)
	w.ok(err)
	return view
}

func TestAChildsAnswerIsItsCallsResultAndItsUsageGoesUp(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		parent := must(w.Start(w.Context(), host.StartOptions{Labels: host.Labels{"tenant": "north"}, Workspace: "/work"}))
		turn, _ := w.delegate(parent)
		binding := w.puppet.bindings[1]
		if !slices.Equal(binding.Roles, []string{"research"}) || binding.Labels["tenant"] != "north" || binding.Workspace != "/work" {
			w.Fatalf("the child's runner was built for %+v", binding)
		}
		if input := w.step().Input; input[0].Text != "look into it" {
			w.Fatalf("the child was asked %v", input)
		}
		offer(w, w.puppet.replies, host.Reply{Answer: "the findings", Usage: &host.Usage{Input: 5}})
		if got := w.lastResults()[0].Output; got != "the findings" {
			w.Fatalf("the parent's model was told %q", got)
		}
		offer(w, w.puppet.replies, host.Reply{Answer: "done", Usage: &host.Usage{Input: 2}})
		if usage := must(parent.Await(w.Context(), turn)).Usage; usage.Input != 7 {
			w.Fatalf("the turn used %+v", usage)
		}
		w.pass(time.Second)
		if loaded := w.Loaded(); len(loaded) != 1 {
			w.Fatalf("%d sessions are still loaded", len(loaded))
		}
	})
}

func TestAChildsApprovalIsAnsweredInItsParentOnAnotherHost(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.reply("", "write")
		request := w.view(parent).Pending().Approval
		if request.Child != child || request.Call.Tool != "write" {
			w.Fatalf("the parent asks %+v", request)
		}
		decision := host.DecideApproval{Approval: request.Approval, Choice: host.AllowOnce, By: "ana", Args: `{"edited":true}`}
		if err := errorOf(w.Submit(w.Context(), child, host.NewID(), decision)); refused[*host.RequestError](w, err).Problem != fold.ApprovalNotFound {
			w.Fatalf("a decision in the child gave %v", err)
		}
		w.pass(2 * time.Minute)
		if waiting := must(w.Find(w.Context(), host.Query{Waiting: true})).Sessions; len(w.Loaded()) > 0 || len(waiting) != 1 {
			w.Fatalf("%d sessions are loaded and %d wait", len(w.Loaded()), len(waiting))
		}

		next := w.killed()
		must(next.Submit(w.Context(), parent.ID(), host.NewID(), decision))
		next.finishAction("written")
		if action := next.puppet.actions[0]; action.Session != child || action.Args != `{"edited":true}` {
			w.Fatalf("ran %+v", action)
		}
		next.reply("the findings")
		if got := next.lastResults()[0].Output; got != "the findings" {
			w.Fatalf("the parent's model was told %q", got)
		}
	}, idleAfter(time.Minute))
}

func TestAGrandchildsQuestionReachesTheRoot(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		root := w.start()
		w.delegate(root)
		w.call(research)
		w.call(event.Call{Tool: "ask", Questions: []event.Question{{Text: "Which?"}}})
		prompt := w.view(root).Pending().Prompt.Prompt
		w.submit(root, host.AnswerPrompt{Prompt: prompt, Answers: []host.Answer{{Question: "q1", Text: "that"}}})
		if got := w.lastResults()[0].Output; got != "that" {
			w.Fatalf("the grandchild was told %q", got)
		}
	})
}

// deferring is a runner whose calls all go to jobs.
type deferring struct{ *puppet }

func (deferring) Act(context.Context, host.Action) (string, error) {
	return "", fold.Deferred{For: 10 * time.Minute}
}

func defers(s *setup) {
	newPuppet := s.NewRunner
	s.NewRunner = func(ctx context.Context, binding host.Binding) (host.Runner, error) {
		runner, err := newPuppet(ctx, binding)
		return deferring{runner.(*puppet)}, err
	}
}

func TestAFamilyUnloadsWhileAJobRunsAndWakesWhenItsWaitEnds(t *testing.T) {
	for _, ending := range []string{"result", "cancel"} {
		inWorld(t, func(w *world) {
			root := w.start()
			_, child := w.delegate(root)
			w.call(research)
			w.reply("", "build")
			grandchild := host.ChildSession(w.viewByID(child).WaitingFor.ID)
			w.pass(2 * time.Minute)
			if wait := w.viewByID(root.ID()).WaitingFor; len(w.Loaded()) > 0 || wait.Kind != host.ForCall {
				w.Fatalf("%d sessions are loaded, and the root waits for %+v", len(w.Loaded()), wait)
			}

			// The host that ends the wait dies as soon as it has answered.
			var command host.Command = host.Cancel{}
			if ending == "result" {
				command = host.CompleteCall{Call: w.viewByID(grandchild).WaitingFor.ID, Result: "passed"}
			}
			operator := w.restarted(noRunner)
			operator.submitByID(grandchild, command)
			operator.options = w.options
			w = operator.killed()
			w.pass(time.Second)
			if ending == "result" {
				w.reply("it passed")
			}
			w.reply("the findings")
			if got := w.lastResults()[0].Output; !strings.HasPrefix(got, "the findings") {
				w.Fatalf("the root's model was told %q", got)
			}
		}, idleAfter(time.Minute), policy(host.AllowAll, ""), defers)
	}
}

func TestAChildsLateResultReachesItsParentThoughTheHostClosesAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.reply("", "build")
		call := w.viewByID(child).WaitingFor.ID
		w.pass(11 * time.Minute)
		w.reply("no result came")
		w.reply("done")

		operator := w.restarted(noRunner)
		must(operator.Submit(w.Context(), child, host.NewID(), host.CompleteCall{Call: call, Result: "passed"}))
		if unknown := operator.restarted().viewByID(parent.ID()).UnknownCalls; len(unknown) > 0 {
			w.Fatalf("the parent still lists %+v", unknown)
		}
	}, policy(host.AllowAll, ""), defers)
}

func TestAChildsDeliveryIsTriedAgainWhileItsParentWaits(t *testing.T) {
	p := &pager{fault: down}
	inWorld(t, func(w *world) {
		w.delegate(w.start())
		w.reply("", "build")
		w.pass(11 * time.Minute)
		w.reply("", "deploy")
		w.pass(time.Minute)
		p.mend()
		w.pass(5 * time.Minute)
		p.want(w, "call.unknown")
	}, p.on, policy(host.AllowAll, ""), defers)
}

func TestAChildsFullInboxOnlyDelaysItsParent(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, id := w.delegate(parent)
		w.reply("", "write")

		child, unblock := w.resume(id), make(chan struct{})
		child.Enqueue(host.NewID(), host.Rename{Name: "busy"}, func(host.Ack, error) { <-unblock })
		w.settle()
		for text := strings.Repeat("x", 8<<20); text != ""; {
			child.Enqueue(host.NewID(), host.Steer{Turn: host.NewID(), Input: host.Input{Text: text}}, func(_ host.Ack, err error) {
				if _, full := errors.AsType[*host.BackpressuredError](err); full {
					text = text[:len(text)/2]
				}
			})
		}
		w.decide(parent, host.AllowOnce)
		w.pass(time.Second)
		close(unblock)
		w.pass(time.Second)
		w.finishAction("written")
	})
}

func TestACrashMakesNoSecondChild(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		turn, child := w.delegate(parent)
		for range 3 {
			w = w.killed()
			w.settle()
		}
		w.reply("the findings")
		w.reply("done")
		children := must(w.Find(w.Context(), host.Query{Parent: parent.ID()})).Sessions
		if len(children) != 1 || children[0].Session != child || children[0].Turns != 1 {
			w.Fatalf("the children are %+v", children)
		}
		if result := must(w.Await(w.Context(), parent.ID(), turn)); result.Answer != "done" {
			w.Fatalf("got %+v", result)
		}
	}, inPool("support"))
}

func TestCancelGoesDownToAChildThatIsWorkingOrUnloaded(t *testing.T) {
	for _, parked := range []bool{false, true} {
		inWorld(t, func(w *world) {
			parent := w.start()
			_, child := w.delegate(parent)
			if parked {
				w.reply("", "write")
				w.pass(time.Minute)
			}
			w.submit(parent, host.Cancel{})
			if last := w.viewByID(child).LastTurn; last == nil || last.Terminal != host.Cancelled {
				w.Fatalf("the child's turn is %+v", last)
			}
		})
	}
}

func TestADeletedChildIsNotMadeAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.ok(w.Close(w.Context()))
		w.ok(must(disk.New(w.dir, disk.Options{})).Delete(w.Context(), child))
		w = w.beside()
		if result := w.lastResults()[0]; result.Status != host.Failed {
			w.Fatalf("the parent's model was told %+v", result)
		}
	})
}

func TestAChildIsNeverAboveItsParentsPresentMode(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := must(w.Start(w.Context(), host.StartOptions{Mode: host.PromptUnmatched}))
		w.rejected(host.AboveCeiling, errorOf(w.Start(w.Context(), host.StartOptions{Parent: parent.ID(), Mode: host.AllowAll})))

		// The child is in another host, which the parent's change of mode does not reach.
		other := w.beside()
		child := must(other.Start(w.Context(), host.StartOptions{Parent: parent.ID()}))
		if mode := child.Summary().Mode.Mode; mode != host.PromptUnmatched {
			w.Fatalf("the child starts in %s", mode)
		}
		other.rejected(host.AboveCeiling, other.try(child, host.SetApprovalMode{Mode: host.AllowAll}))
		other.submit(child, say("write"))
		w.submit(parent, host.SetApprovalMode{Mode: host.DenyUnmatched})
		other.reply("", "write")
		if result, mode := other.lastResults()[0], child.Summary().Mode.Mode; result.Status != host.Rejected || mode != host.DenyUnmatched {
			w.Fatalf("the child is in %s, and its call ended %s", mode, result.Status)
		}
	}, policy(host.AllowAll, ""))
}

func TestChildrenNestOnlySoDeep(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		w.delegate(w.start())
		for range fold.MaxDepth {
			w.call(research)
		}
		if result := w.lastResults()[0]; result.Status != host.Failed || !strings.Contains(result.Output, "ancestors") {
			w.Fatalf("the deepest model was told %+v", result)
		}
	})
}

func TestAChildThatAnotherTenantHasPinnedIsStillStopped(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, child := w.delegate(parent)
		w.reply("", "write")
		w = w.restarted(tenant("south"))
		w.resume(child)

		w = w.restarted(tenant("north"))
		w.submitByID(parent.ID(), host.Cancel{})
		w.pass(time.Second)
		if last := w.viewByID(child).LastTurn; last == nil || last.Terminal != host.Cancelled {
			w.Fatalf("the child's turn ended %+v", last)
		}
		w.submitByID(parent.ID(), say("again"))
		w.call(event.Call{Tool: "notify", Gate: event.Exempt})
		w.finishAction("notified")
	})
}

func TestAClosingHostStillWakesAParentForACommandThatItHasTaken(t *testing.T) {
	inWorld(t, func(w *world) {
		parent := w.start()
		_, id := w.delegate(parent)
		w.reply("", "build")
		child, unblock := w.resume(id), make(chan struct{})
		child.Enqueue(host.NewID(), host.Rename{Name: "busy"}, func(host.Ack, error) { <-unblock })
		w.settle()
		results := make(chan error, 2)
		child.Enqueue(host.NewID(), host.CompleteCall{Call: child.Summary().WaitingFor.ID, Result: "passed"}, func(_ host.Ack, err error) { results <- err })
		go func() { results <- w.Close(w.Context()) }()
		w.settle()
		close(unblock)
		w.ok(errors.Join(<-results, <-results))
		if wait := w.beside(noRunner).viewByID(parent.ID()).WaitingFor; wait.Kind != "" {
			w.Fatalf("the parent still waits for %+v", wait)
		}
	}, policy(host.AllowAll, ""), defers)
}

func TestAStoppedChildsEffectsAreGuardedByAHostThatCannotLoadIt(t *testing.T) {
	onlyRoots := func(s *setup) {
		build := s.NewRunner
		s.NewRunner = func(ctx context.Context, b host.Binding) (host.Runner, error) {
			if len(b.Roles) > 0 {
				return nil, errors.New("this deploy has no such role")
			}
			return build(ctx, b)
		}
	}
	for name, next := range map[string]option{"of another pool": inPool("other"), "with no runner for it": onlyRoots} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				parent := w.start()
				w.delegate(parent)
				w.reply("", "pay")
				w.finishAction("paid")
				w.call(research)
				w.reply("", "write")
				w = w.restarted(next)
				w.submitByID(parent.ID(), host.Cancel{})
				w.submitByID(parent.ID(), say("again"))
				if name == "of another pool" {
					w.beside(inPool("first")) // It collects the grandchild.
				}
				w.pass(time.Second)
				w.reply("", "pay")
				view := w.viewByID(parent.ID())
				if request := view.Pending(); request == nil || request.Approval.Warning == nil {
					t.Errorf("the repeat asks %+v", request)
				}
				if lost := len(view.UnknownCalls) > 0; lost == (name == "of another pool") {
					t.Errorf("the unknown calls are %+v", view.UnknownCalls)
				}
			}, inPool("first"), allowing("pay"))
		})
	}
}
