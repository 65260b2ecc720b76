package host

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// Config builds a [Host]. Only Store is required.
type Config struct {
	// Store decides the durability profile, for the host's life.
	Store eventlog.Store
	// Catalog is what an ephemeral host lists. It is only read, and none of its sessions can be opened.
	Catalog eventlog.Store

	// NewRunner builds each session's model and tools. A host with none reads sessions and decides commands, and runs nothing.
	NewRunner RunnerFactory
	// Approval is the mode that sessions start in, and the ceiling that none of them passes.
	Approval Policy
	// ApprovalTimeout is how long a person has to answer an approval or a question, unless its tool states another time. Default: for ever.
	ApprovalTimeout time.Duration
	// Unattended says that nobody answers approvals. A call that may repeat an effect is then refused, where it would wait for a person.
	Unattended bool
	// RetryFor is how long a turn waits for a model that is down or limited, a runner that cannot be built or a tool
	// that this host lacks, before it fails. Default: 15 minutes. If it is negative, only a few quick attempts are made.
	RetryFor time.Duration

	// Plugins are stated at every open, as if each caller had stated them.
	Plugins PluginOptions
	// Model is stated at every open, unless a client has chosen that session's model.
	Model string
	// Prompt is the prompt layer of each session that is loaded or made, unless its open states one.
	Prompt *string

	// Interrupted says what becomes of a turn that this host admits, if the host stops
	// before the turn ends. Default: [Continue] on a durable store, and otherwise [End].
	Interrupted Interrupted
	// Pool names the hosts that have the same runners as this one. Only they run the pool's turns, and each loads
	// the sessions that have such work and no live host, without being asked. A host with no runner gives its prompts to
	// the pool. Default: the [UnnamedPool] of the program's package path, if its turns continue. [NoPool] is none.
	Pool string
	// Adopts names further pools whose turns this host runs, as it must for a while after Pool has been renamed.
	Adopts []string
	// DrainTimeout is how long closing waits for the calls of continuing turns. Default:
	// 20 seconds. If it is negative, closing does not wait.
	DrainTimeout time.Duration

	// IdleTimeout unloads a durable session that has been idle or parked, with no follower, for
	// that long. With zero, a session stays loaded for as long as a caller may hold its [Session],
	// and one that was only ever used by id unloads after five minutes. If it is negative, none unloads.
	IdleTimeout time.Duration

	// Sinks are told when a turn ends, a person is needed or a custom event is logged. A session records their
	// names, and the hosts of its pool make sure that each has had every such event. A name must mean the same throughout a store.
	Sinks map[string]Sink

	Clock    Clock        // default: the system's
	Logger   *slog.Logger // default: slog.Default()
	Observer Observer     // default: none; see package metrics
	Tracer   Tracer       // default: none; see package tracing
}

const (
	defaultDrainTimeout = 20 * time.Second
	defaultRetryFor     = 15 * time.Minute
)

// withDefaults checks the configuration, and returns a private copy with its defaults filled.
func (c Config) withDefaults() (Config, error) {
	if c.Store == nil {
		return c, &InvalidError{Field: "the host's Config", Problem: "needs a Store"}
	}
	if c.ApprovalTimeout < 0 {
		return c, &InvalidError{Field: "the approval timeout", Problem: "must not be negative"}
	}
	if c.Store.Durable() {
		c.Catalog = c.Store
		c.Interrupted = cmp.Or(c.Interrupted, Continue)
	} else {
		c.IdleTimeout = -1 // Unloading would be deleting.
		c.Interrupted = cmp.Or(c.Interrupted, End)
	}
	switch {
	case c.Pool == NoPool:
		c.Pool = ""
	case c.Pool == "" && c.Interrupted == Continue && c.NewRunner != nil:
		c.Pool = programPool()
	}
	c.Plugins, c.Sinks = c.Plugins.With(nil), maps.Clone(c.Sinks)
	if c.Prompt != nil {
		c.Prompt = new(*c.Prompt)
	}
	c.RetryFor = cmp.Or(c.RetryFor, defaultRetryFor)
	c.DrainTimeout = cmp.Or(c.DrainTimeout, defaultDrainTimeout)
	c.Clock = cmp.Or[Clock](c.Clock, systemClock{})
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Observer = cmp.Or[Observer](c.Observer, noObserver{})
	var err error
	c.Approval, err = c.Approval.Seal()
	return c, cmp.Or(err, c.checkContinuation(), checkSinks(c.Sinks))
}

// servedPools returns the pools whose turns the host runs.
func (c Config) servedPools() []string {
	if c.Pool == "" {
		return slices.Clone(c.Adopts)
	}
	return append([]string{c.Pool}, c.Adopts...)
}

func (c Config) checkContinuation() error {
	pools := c.servedPools()
	isBadName := func(pool string) bool { return pool == "" || fold.Clean(pool, fold.MaxNameBytes) != pool }
	switch {
	case c.Interrupted != Continue && c.Interrupted != End:
		return &InvalidError{Field: "the fate of interrupted turns", Problem: "must be continue or end"}
	case !c.Store.Durable() && (c.Interrupted == Continue || len(pools) > 0):
		return &InvalidError{Field: "an ephemeral host", Problem: "stores nothing, so it can neither continue turns nor join a pool: use a durable store"}
	case len(pools) > 0 && c.Interrupted == End:
		return &InvalidError{Field: "a pool", Problem: "carries interrupted turns on, so its hosts cannot be set to end them"}
	case len(c.Adopts) > 0 && c.NewRunner == nil:
		return &InvalidError{Field: "a host that adopts a pool", Problem: "needs a NewRunner, to carry turns on with"}
	case slices.ContainsFunc(pools, isBadName):
		return &InvalidError{Field: "a pool's name", Problem: fmt.Sprintf("must be UTF-8 text of 1 to %d bytes", fold.MaxNameBytes)}
	}
	return nil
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

// Logger returns the host's, which its adapters use unless they are given another.
func (h *Host) Logger() *slog.Logger { return h.cfg.Logger }
