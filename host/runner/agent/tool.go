package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
	"github.com/refold/refold/projections"
)

// ToolSpec is what a model is told about a tool.
type ToolSpec = event.ToolSpec

// Tool is something that a model can call. Most are made by [Func] or [Child], or come from a [ToolSource].
type Tool struct {
	ToolSpec

	// Source identifies what implements the tool. It is logged, so it must hold
	// no secret. A grant covers the tool only from the same source, and a call
	// that was recorded under another source fails without running.
	Source string

	// ReadOnly declares that a call changes nothing. Such calls run together,
	// and run again after a crash. It does not spare a call its approval.
	ReadOnly bool
	// Idempotent declares that a second call under the same key has no further
	// effect, so a call that a crash has cut is run again.
	Idempotent bool
	// SameEffect names the arguments that identify a call's effect. See [SameEffect].
	SameEffect []string
	// Timeout bounds a call, unless it is zero. See [Timeout].
	Timeout time.Duration
	// Silence is like Timeout, but starts again at each [Progress].
	Silence time.Duration

	// Validate, if set, checks arguments before anyone is asked to approve them,
	// and again before Run, since whoever approves a call may edit them.
	Validate func(args json.RawMessage) error
	// Run makes a permitted call, whose args are a JSON object. The model is
	// shown the result or the error, with the agent's secrets removed.
	// [Unknown] and [NoEffect] say what an error means for the call's effect.
	Run func(ctx context.Context, args json.RawMessage) (string, error)

	// These are set by options.
	formerNames     []string
	askIf           []func(args json.RawMessage) bool
	approvalTimeout time.Duration
	reconciler      *reconciler
	parallel        bool

	// respell, which [Func] sets, returns the named arguments as their Go types write them, or "" if that changes none.
	respell func(args json.RawMessage, names []string) event.JSON

	child *Agent // set by [Child], in the place of Run
}

// names returns the tool's name, and those that it had before.
func (t Tool) names() []string { return append([]string{t.Name}, t.formerNames...) }

// isNamed reports whether the tool has that name, or had it before.
func (t Tool) isNamed(name string) bool {
	return t.Name == name || slices.Contains(t.formerNames, name)
}

// check reports a mistake in how the tool is put together.
func (t Tool) check() error {
	switch {
	case projections.UsableToolName(t.Name) != t.Name:
		return fmt.Errorf("a name has 1 to %d of the characters A-Z a-z 0-9 _ -", projections.MaxToolNameBytes)
	case !projections.IsObject(event.JSON(t.Schema)):
		return errors.New("its Schema must be a JSON object")
	case t.Timeout < 0 || t.Silence < 0 || t.approvalTimeout < 0 || t.reconciler != nil && t.reconciler.after < 0:
		return errors.New("none of its times can be negative")
	case t.child != nil && (t.effect() != event.Undeclared || t.Timeout+t.Silence > 0 || t.reconciler != nil):
		return errors.New("a Child takes no ReadOnly, Idempotent, Timeout or Reconcile: give those to the child's own tools")
	case t.child != nil:
		return t.child.check()
	case t.parallel:
		return errors.New("only a Child can be Parallel: calls of other tools run together if they are ReadOnly, or once they are deferred")
	case t.Run == nil:
		return errors.New("it has no Run function")
	}
	return t.checkSameEffect()
}

// checkSameEffect catches a misspelled name, which would make all of the tool's calls alike to the guard.
func (t Tool) checkSameEffect() error {
	if len(t.SameEffect) == 0 {
		return nil
	}
	var schema struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(t.Schema, &schema) // one that lists no properties may take any
	for _, name := range t.SameEffect {
		if len(schema.Properties) > 0 && schema.Properties[name] == nil {
			return fmt.Errorf("SameEffect names %q, and its arguments are %q", name, slices.Sorted(maps.Keys(schema.Properties)))
		}
	}
	return nil
}

// declare adds to a call what the session must know to gate it and to recover it.
func (t Tool) declare(call event.Call) event.Call {
	call.Source, call.Effect, call.SameEffect, call.Formerly = t.Source, t.effect(), t.SameEffect, t.formerNames
	call.ApprovalTimeoutMs = t.approvalTimeout.Milliseconds()
	if t.respell != nil && len(t.SameEffect) > 0 {
		call.ReadAs = t.respell(json.RawMessage(call.Args), t.SameEffect)
	}
	if t.reconciler != nil {
		call.Reconciles, call.SettleMs = true, t.reconciler.after.Milliseconds()
	}
	if t.child != nil {
		call.Child, call.Gate, call.Parallel = t.Name, event.Exempt, t.parallel
	}
	if slices.ContainsFunc(t.askIf, func(asks func(json.RawMessage) bool) bool { return asks(json.RawMessage(call.Args)) }) {
		call.Gate = event.AlwaysAsk
	}
	return call
}

func (t Tool) effect() event.Effect {
	switch {
	case t.ReadOnly:
		return event.ReadOnly
	case t.Idempotent:
		return event.Idempotent
	}
	return event.Undeclared
}

// checkArguments returns what to tell the model if args do not fit the tool.
func (t Tool) checkArguments(args event.JSON) error {
	if !projections.IsObject(args) {
		return notAnObjectError(args)
	}
	return t.validate(args)
}

// validate is checkArguments for args that are known to be an object.
func (t Tool) validate(args event.JSON) error {
	if t.Validate == nil {
		return nil
	}
	if err := t.Validate(json.RawMessage(args)); err != nil {
		return fmt.Errorf("the arguments do not fit: %w", err)
	}
	return nil
}

func notAnObjectError(args event.JSON) error {
	return fmt.Errorf("the arguments must be one JSON object, and were: %.200s", args)
}

func unknownToolError(name string) error {
	return fmt.Errorf("%w %.100q: call one of the tools on offer", ErrUnknownTool, name)
}

// ToolSource gives each session tools of its own, as MCP servers do.
type ToolSource interface {
	// Open is called when a session's runner is built, which also happens for
	// a session that runs no turn. So it should leave slow work to its first List or Find.
	// If a turn moves the session to another workspace, the set is closed and Open is called again.
	Open(ctx context.Context, session host.Binding) (Toolset, error)

	// Secrets returns the credentials that the source was configured with. They
	// are removed from the results and errors of all of the agent's tools.
	Secrets() secret.Set
}

// Toolset is one session's tools from a [ToolSource]. It must be safe for concurrent use.
type Toolset interface {
	// List returns what to offer the model at a step of a turn. The order should
	// be stable, so that prompt caches hit. An error fails the turn: as an
	// environmentError, unless it is an [*event.TurnError].
	List(ctx context.Context, step *host.Step) (Offer, error)

	// Find returns the tool that a permitted call names, or [ErrUnknownTool] if
	// it is not in this set. After a restart it may be called before any List.
	Find(ctx context.Context, name string) (Tool, error)

	// Close is called with the session's runner, and ends any call under way.
	Close() error
}

// Offer is what a [Toolset] has for the model.
type Offer struct {
	Tools []Tool
	// Instructions say how to use the tools. They are added to the system prompt.
	Instructions string
}

// ErrUnknownTool is what [Toolset.Find] returns for a name that is not its own.
var ErrUnknownTool = errors.New("unknown tool")
