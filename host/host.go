package host

import (
	"bytes"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/backlog"
	"github.com/refold/refold/host/internal/follow"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// Host owns the sessions that one process has loaded. It is safe for concurrent use.
type Host struct {
	cfg       Config
	abilities eventlog.Abilities // of cfg.Store
	pools     []string           // whose turns it runs
	sinks     fold.Sinks

	// statesCeiling says that the Config gave an approval mode or a ceiling, and did not leave both to the default.
	statesCeiling bool

	source   *stored.Source
	loops    *loop.Group
	sessions *registry
	watcher  *follow.Watcher
	watchers noticeWatchers
	setbacks setbacks
	suspects suspects
	health   health

	backlogOwner //nolint:unused // backlog.Of reaches it through a promoted method.

	// lifetime ends when Close is called.
	lifetime    context.Context
	endLifetime context.CancelFunc
	background  sync.WaitGroup // work that outlives its caller, and that Close waits for
	firstLoad   sync.Once
}

// backlogOwner gives a host the budget that its slow subscribers and clients share.
type backlogOwner = backlog.Owner //nolint:unused // Host embeds it.

// New returns a host. If it has a runner and a pool, as it has by default on a durable store, it starts
// to adopt that pool's unfinished sessions. Otherwise it reads and writes nothing until a session is asked for.
func New(stated Config) (*Host, error) {
	cfg, err := stated.withDefaults()
	if err != nil {
		return nil, err
	}
	h := &Host{
		cfg: cfg, abilities: cfg.Store.Abilities(), pools: cfg.servedPools(), sessions: newRegistry(),
		statesCeiling: stated.Approval.Mode != "" || stated.Approval.Ceiling != "",
	}
	h.sinks = fold.Sinks{Names: slices.Sorted(maps.Keys(cfg.Sinks)), Pool: cfg.Pool, Serves: h.pools}
	h.lifetime, h.endLifetime = context.WithCancel(context.Background())
	h.loops = loop.NewGroup(context.WithValue(context.Background(), hostKey{}, h), cfg.Clock, cfg.Logger, cfg.Store.Durable(), cfg.IdleTimeout)
	_, observesCommits := cfg.Observer.(CommitObserver)
	h.source = &stored.Source{Store: cfg.Store, Monitor: monitor{h}, WakeParent: h.wakeParent, WithSpans: observesCommits || cfg.Tracer != nil}
	var askText follow.TextAsker
	if h.abilities.Relay != nil {
		askText = h.askText
	}
	h.watcher = follow.NewWatcher(h.source, cfg.Clock, askText)
	if h.adopts() {
		h.background.Go(newAdopter(h).run)
	}
	return h, nil
}

type hostKey struct{}

// FromContext returns the host that has called a model, a tool, middleware or a sink with ctx, and otherwise nil.
// These can be called before [New] has returned, so a variable that is set from its result may not be set yet.
func FromContext(ctx context.Context) *Host {
	h, _ := ctx.Value(hostKey{}).(*Host)
	return h
}

// adopts reports whether the host loads sessions without being asked.
func (h *Host) adopts() bool { return h.cfg.NewRunner != nil && len(h.pools) > 0 }

// Durable reports whether sessions outlive this host. It never changes.
func (h *Host) Durable() bool { return h.cfg.Store.Durable() }

// Policy returns the host's approval settings, with their defaults filled. They never change.
func (h *Host) Policy() Policy {
	policy := h.cfg.Approval
	policy.Allow = slices.Clone(policy.Allow)
	return policy
}

// Loaded returns the sessions that this host has loaded, in the order of their ids.
// On an ephemeral host that is all of its sessions.
func (h *Host) Loaded() []Summary {
	var summaries []Summary
	for _, s := range h.sessions.all() {
		summaries = append(summaries, s.Summary())
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return bytes.Compare(a.Session[:], b.Session[:]) })
	return summaries
}

// requireDurable refuses, on an ephemeral host, an operation that is about stored sessions.
func (h *Host) requireDurable(op string) error {
	if !h.Durable() {
		return &EphemeralError{op}
	}
	return nil
}

func (h *Host) now() event.Time { return event.At(h.cfg.Clock.Now()) }

// env returns the time and the host's settings, for a session whose runner comes from factory. Nil is the host's own.
func (h *Host) env(factory RunnerFactory) fold.Env {
	env := fold.Env{
		Now: h.now(), Policy: h.cfg.Approval, Room: math.MaxInt64,
		Continues: h.cfg.Interrupted == Continue, Pool: h.cfg.Pool, Serves: h.pools, Sinks: h.sinks,
		Unattended: h.cfg.Unattended, ApprovalTimeout: h.cfg.ApprovalTimeout, RetryFor: max(0, h.cfg.RetryFor),
	}
	if factory != nil && strings.HasPrefix(env.Pool, fold.UnnamedPoolPrefix) {
		env.Pool = "" // The service's next host will not have this runner.
	}
	if bounded := h.abilities.Bounded; bounded != nil {
		env.Room, env.RoomWhenIdle = bounded.Room(), bounded.RoomWhenIdle
	}
	return env
}
