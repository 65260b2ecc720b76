// Package host runs AI-agent sessions on an event log.
//
// Build a [Host] on a store, [Host.Start] or [Host.Resume] a [Session], and
// [Session.Submit] commands to it. A [Runner] supplies the model and the tools;
// the session decides when they are called and records all that they do.
//
// The store is the durability profile. On a disk store, a command that was
// acknowledged survives any crash, and submitting it again under the same id
// returns its first answer and does nothing more. On a ring store nothing is
// written, and the same holds for as long as the host lives.
//
// Errors are typed: match them with [errors.As].
package host
