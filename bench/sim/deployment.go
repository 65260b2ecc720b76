package sim

import (
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// The values that a host's Config.Pool can have.
const (
	unnamedPool = ""
	blue        = "blue"
	green       = "green"
	noPool      = host.NoPool
)

// isNamed reports whether a pool, as a host states it or a log records it, is one that binds its turns.
func isNamed(pool string) bool { return pool == blue || pool == green }

var modes = []event.Mode{event.AllowAll, event.PromptUnmatched, event.DenyUnmatched, event.OnRequest}

// modesUnder lists what each ceiling allows. It is written out, so that it shares no mistake with the engine.
var modesUnder = map[event.Mode][]event.Mode{
	event.AllowAll:        modes,
	event.PromptUnmatched: {event.PromptUnmatched, event.DenyUnmatched},
	event.DenyUnmatched:   {event.DenyUnmatched},
	event.OnRequest:       {event.OnRequest},
}

func isUnder(mode, ceiling event.Mode) bool { return slices.Contains(modesUnder[ceiling], mode) }

// fleet is the services that share a store. It is chosen once for each schedule.
type fleet struct {
	pools       []string
	hasOperator bool // one of its hosts has no runner
	hasTenants  bool // each named pool pins its sessions to a tenant of its own
}

func (w *world) chooseFleet() fleet {
	if w.ephemeral {
		return fleet{pools: []string{unnamedPool}}
	}
	pools := pick(w, []string{unnamedPool}, []string{blue}, []string{blue, green}, []string{blue, unnamedPool, noPool})
	return fleet{pools: pools, hasOperator: w.oneIn(2), hasTenants: len(pools) > 1 && w.oneIn(3)}
}

// runnerSlots is how many hosts with a runner are up at a time. A host with none comes after them.
func (w *world) runnerSlots() int {
	if w.ephemeral { // Such hosts share nothing, so one is enough.
		return 1
	}
	return max(2, len(w.fleet.pools))
}

// settings are what one life of a host is deployed with.
type settings struct {
	pool       string
	tenant     string
	hasRunner  bool
	unattended bool
	endsTurns  bool       // when it stops, and does not leave them for the next load
	mode       event.Mode // that its sessions start in
	ceiling    event.Mode // only a host with no runner may leave it unstated
}

// chooseSettings returns settings that need not be those of the last host in the slot. At the end of a schedule, each pool has a host.
func (w *world) chooseSettings(slot int) settings {
	s := settings{pool: pick(w, w.fleet.pools...), hasRunner: slot < w.runnerSlots(), unattended: w.oneIn(8)}
	switch {
	case !s.hasRunner:
		if !isNamed(s.pool) || !w.oneIn(3) {
			s.pool = unnamedPool
		}
	case w.ephemeral:
		s.endsTurns = true
	case w.finishing:
		s.pool = w.fleet.pools[slot%len(w.fleet.pools)]
	case w.oneIn(5):
		s.pool, s.endsTurns = unnamedPool, true
	}
	if s.hasRunner || w.oneIn(3) {
		s.ceiling = pick(w, pick(w, modes...), pick(w, event.AllowAll, event.PromptUnmatched))
		s.mode = pick(w, s.ceiling, pick(w, modesUnder[s.ceiling]...))
	}
	if w.fleet.hasTenants && isNamed(s.pool) {
		s.tenant = s.pool
	}
	return s
}

// config leaves all that the settings do not state to its default.
func (s settings) config() host.Config {
	config := host.Config{Pool: s.pool, Unattended: s.unattended, Approval: host.Policy{Mode: s.mode, Ceiling: s.ceiling}}
	if s.endsTurns {
		config.Interrupted = host.End
	}
	if s.tenant != "" {
		config.Plugins = host.PluginOptions{tenantFact.plugin: {tenantFact.name: s.tenantPin()}}
	}
	return config
}

func (s settings) describe() string {
	return fmt.Sprintf("runner %t, pool %q, tenant %q, mode %s, ceiling %s, ends turns %t", s.hasRunner, s.pool, s.tenant, s.mode, s.ceiling, s.endsTurns)
}

var tenantFact = fact{"sim", "tenant"}

func (s settings) tenantPin() event.JSON { return event.JSON(`"` + s.tenant + `"`) }

// agreesWithPins reports whether the session is not another tenant's.
func (s settings) agreesWithPins(m *model) bool {
	pinned := m.pins[tenantFact]
	return s.tenant == "" || pinned == "" || pinned == s.tenantPin()
}

// mayRun reports whether the host may carry out the work of a pool.
func (s settings) mayRun(pool string) bool { return s.hasRunner && (!isNamed(pool) || pool == s.pool) }

// adopts reports whether the host carries a pool's turns on without being asked.
func (s settings) adopts(pool string) bool {
	if isNamed(s.pool) {
		return s.hasRunner && pool == s.pool
	}
	return s.hasRunner && s.pool == unnamedPool && !s.endsTurns && pool != "" && !isNamed(pool)
}

// paymentTool is the undeclared tool that the host's model asks for. Neither named pool has the other's.
func (s settings) paymentTool() string {
	if s.pool == green {
		return "refund"
	}
	return "pay"
}
