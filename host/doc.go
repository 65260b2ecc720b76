// Package host runs AI-agent sessions on an event log.
//
// Build a [Host] from a store and a runner. Package agent makes a runner of a model and
// tools; packages disk, postgres and ring have the stores.
//
//	h, err := host.New(host.Config{Store: store, NewRunner: support.New, Pool: "support"})
//	defer h.Close(ctx)
//
//	session, err := h.Create(ctx, host.StartOptions{Labels: host.Labels{"tenant": "north"}})
//	ack, err := h.Submit(ctx, session, host.CommandID(key), host.StartTurn{Input: host.Input{Text: "hello"}})
//	result, err := h.Await(ctx, session, ack.Subject)
//
// # Commands
//
// [Host.Submit] stores a [Command] and returns its [Ack]. The same id again gets the same answer
// and does nothing more, so a retry is always safe. [Host.Await] waits for a turn's end, and
// [Host.Subscribe] streams a session from any [Cursor]. Each takes a session's id, and loads the
// session if that is needed. A [Session] is a handle on one load, for callers that want to control that.
//
// # Approvals
//
// A tool call that the [Policy] does not cover parks its turn. [Host.Find] lists the sessions that
// wait, [View.Pending] says what for, and [DecideApproval] answers.
//
// # Reading
//
// [Host.View] returns a session at one moment, with its [View.Transcript], its [View.Running] turn and
// its [View.Queue]. [Fold] builds a read model from events of your own, which an [EventType] declares.
//
// # Crashes and deploys
//
// On a durable store, an acknowledged command survives any crash, and a turn goes on in the next
// host of its [Config.Pool], unasked. Any host takes a command for any session, and only that pool runs the turn.
// On a ring store nothing is written, and nothing outlives the host.
//
// # Effects and waits
//
// A tool call runs at most once, unless it declares that it may run again. If its answer is lost, its outcome is
// unknown, and later calls that may repeat it are held back until [ResolveCall] or a late result says what happened.
// A turn that cannot go on waits, unloaded: for a person, for [CompleteCall], for a timer, or for its model.
//
// Errors are typed: match them with [errors.As].
package host
