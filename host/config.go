package host

import (
	"log/slog"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Config builds a [Host]. Only Store and NewRunner are required.
type Config struct {
	// Store decides the durability profile, for the host's life.
	Store eventlog.Store
	// Catalog is what an ephemeral host lists. It is only read, and none of its sessions can be opened.
	Catalog eventlog.Store

	NewRunner RunnerFactory
	Approval  Policy

	// Plugins are stated at every open, as if each caller had stated them.
	Plugins PluginOptions
	// Model is stated at every open, unless a client has chosen that session's model.
	Model string

	// Interrupted says what becomes of a turn that this host admits, if the host stops
	// before the turn ends. Default: [Continue] on a durable store, and otherwise [End].
	Interrupted Interrupted
	// Pool names the hosts that have the same runners as this one. A host of a pool
	// loads each of the pool's sessions that has work and no live host, without being asked.
	Pool string
	// DrainTimeout is how long closing waits for the calls of continuing turns. Default:
	// 20 seconds. If it is negative, closing does not wait.
	DrainTimeout time.Duration

	// IdleTimeout unloads a durable session that has had no subscriber and no work for that long. Zero is never.
	IdleTimeout time.Duration

	Clock    Clock        // default: the system's
	Logger   *slog.Logger // default: none
	Observer Observer     // default: none; see package metrics
}

// Interrupted is what becomes of a turn whose host stops.
type Interrupted string

// The fates of an interrupted turn.
const (
	Continue Interrupted = "continue" // the next load carries it on
	End      Interrupted = "end"      // a close cancels it, and a crash fails it
)

// Clock is a host's only source of time. Nothing depends on its moving forward.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f after d, in a goroutine of its own, unless stop is called first.
	AfterFunc(d time.Duration, f func()) (stop func() bool)
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// Observer is told what a host does, from many goroutines. Its methods must not block.
type Observer interface {
	// Answered reports a command or an open, with the error that refused it.
	Answered(method event.Method, replayed bool, err error, took time.Duration)
	Committed(events, bytes int)
	// Loaded reports the replay of a stored session.
	Loaded(events int, took time.Duration)
	TurnEnded(terminal event.Status)
	// Sessions and PendingApprovals report changes in the number of each.
	Sessions(delta int)
	PendingApprovals(delta int)
	AppendFailed()
	CorruptionFound()
}

// RecoveryObserver is an [Observer] that is also told how work is kept going.
type RecoveryObserver interface {
	// TookOver reports a load that carried on a turn whose host had died.
	TookOver()
	// Adopted reports a session that the host loaded for its pool, without being asked.
	Adopted()
	LeaseLost()
	// OutcomeUnknown reports a call that may have had its effect, and has no result.
	OutcomeUnknown()
	CompactionEnded(status event.Status)
}

type noObserver struct{}

func (noObserver) Answered(event.Method, bool, error, time.Duration) {}
func (noObserver) Committed(int, int)                                {}
func (noObserver) Loaded(int, time.Duration)                         {}
func (noObserver) TurnEnded(event.Status)                            {}
func (noObserver) Sessions(int)                                      {}
func (noObserver) PendingApprovals(int)                              {}
func (noObserver) AppendFailed()                                     {}
func (noObserver) CorruptionFound()                                  {}
