package main

import (
	"cmp"
	"runtime/debug"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/metrics"
	"github.com/refold/refold/host/msp"
)

// policyFlags are the rules for every session that this process opens.
type policyFlags struct {
	ApprovalMode    modeValue    `setting:"" group:"Sessions" placeholder:"MODE" help:"Mode that sessions start in: allowAll, promptUnmatched (the default), denyUnmatched or onRequest."`
	ApprovalCeiling modeValue    `setting:"" group:"Sessions" placeholder:"MODE" help:"No session gets a mode that this one does not allow. Default: the approval mode."`
	Allow           []string     `setting:"" group:"Sessions" placeholder:"TOOL" help:"Tool names or globs that run without asking."`
	Dialect         dialectValue `setting:"" group:"Sessions" placeholder:"NAME" help:"Stated at every open: lashlang or typescript. A session that pinned the other fails to open."`
}

func (f policyFlags) config() host.Config {
	cfg := host.Config{Approval: host.Policy{Mode: event.Mode(f.ApprovalMode), Ceiling: event.Mode(f.ApprovalCeiling), Allow: f.Allow}}
	if f.Dialect != "" {
		cfg.Plugins = host.RlmSessionConfig{Dialect: new(fold.Dialect(f.Dialect))}.Options()
	}
	return cfg
}

// engineFlags are the settings of a host that runs turns.
type engineFlags struct {
	policyFlags
	NoSessionLog bool      `setting:"" group:"Sessions" help:"Be ephemeral: write nothing at all."`
	MemoryLimit  sizeValue `setting:"" group:"Sessions" default:"256MiB" help:"Memory for all ephemeral sessions together."`

	Interrupted  interruptedValue `setting:"" group:"Sessions" placeholder:"continue|end" help:"What becomes of a turn whose host stops: the next host continues it, or it ends. Default: continue with --listen, --pool or --command-id, and otherwise end."`
	DrainTimeout durationValue    `setting:"" group:"Sessions" default:"20s" help:"How long a host that stops waits for the calls of continuing turns."`

	RetryFor        *durationValue `setting:"" group:"Sessions" placeholder:"DURATION" help:"How long a turn waits for a model that is down or limited. Default: 15m with --listen, --pool or --command-id, and otherwise a few quick attempts."`
	ApprovalTimeout durationValue  `setting:"" group:"Sessions" placeholder:"DURATION" help:"Reject an approval or a question that nobody has answered in this time. Default: none."`

	Webhook string `setting:"" group:"Sessions" placeholder:"URL" help:"Post each turn's end, approval, question and unknown outcome there, at least once, signed with REFOLD_WEBHOOK_SECRET."`

	modelFlags

	DisableShell   bool   `setting:"" group:"Flags that existing clients pass" help:"Start no MCP server."`
	DisableWrite   bool   `setting:"" group:"Flags that existing clients pass" help:"Start no MCP server."`
	SandboxNetwork string `setting:"" group:"Flags that existing clients pass" placeholder:"MODE" help:"Start no MCP server, unless the mode is enabled."`
	DisableSandbox bool   `setting:"" group:"Flags that existing clients pass" help:"Changes nothing: there is no sandbox."`
	TrustWorkspace bool   `setting:"" group:"Flags that existing clients pass" help:"Changes nothing."`

	Config overrideValue `short:"c" group:"Flags that existing clients pass" placeholder:"KEY=VALUE" help:"Changes nothing."`
}

// forbidsServers reports whether a flag asks for a limit that Refold cannot enforce on an MCP server, so that none may start.
func (f engineFlags) forbidsServers() bool {
	return f.DisableShell || f.DisableWrite || (f.SandboxNetwork != "" && f.SandboxNetwork != "enabled")
}

// serviceRetryFor is the default of --retry-for where nobody is sitting in front of the turn.
const serviceRetryFor = 15 * time.Minute

// useServiceDefaults lets turns wait out an outage and outlive this host, unless a flag says otherwise or nothing is stored.
func (f *engineFlags) useServiceDefaults() {
	f.RetryFor = cmp.Or(f.RetryFor, new(durationValue(serviceRetryFor)))
	if f.Interrupted == "" && !f.NoSessionLog {
		f.Interrupted = interruptedValue(host.Continue)
	}
}

// fullConfig returns the configuration of the host and of its MSP server. m may be nil.
func (f engineFlags) fullConfig(a *app, m *metrics.Metrics) (host.Config, msp.Options, error) {
	cfg, opts, err := f.configWithoutRunners(a, m)
	if err != nil {
		return cfg, opts, err
	}
	err = f.addRunners(a, &cfg, &opts)
	return cfg, opts, err
}

// configWithoutRunners is [engineFlags.fullConfig] without the model and the tools.
func (f engineFlags) configWithoutRunners(a *app, m *metrics.Metrics) (host.Config, msp.Options, error) {
	cfg := f.config()
	opts := msp.Options{Version: version, Logger: a.logger}
	cfg.Logger = a.logger
	cfg.Model = f.Model
	cfg.Interrupted = cmp.Or(host.Interrupted(f.Interrupted), host.End)
	if f.NoSessionLog && cfg.Interrupted == host.Continue {
		return cfg, opts, usageError("--interrupted continue needs a stored turn, and --no-session-log stores nothing: drop one of them")
	}
	cfg.DrainTimeout = f.DrainTimeout.forConfig()
	cfg.RetryFor = cmp.Or(f.RetryFor, new(durationValue)).forConfig()
	cfg.ApprovalTimeout = time.Duration(f.ApprovalTimeout)
	prompt, err := f.prompt()
	if err != nil {
		return cfg, opts, err
	}
	cfg.Prompt = prompt
	if cfg.Sinks, err = f.sinks(); err != nil {
		return cfg, opts, err
	}
	diskOpts := disk.Options{Logger: a.logger}
	if m != nil {
		cfg.Observer = m
		opts.OnGap = m.Gap
		diskOpts = m.Disk(diskOpts)
	}
	store, err := a.openStore(diskOpts)
	if err != nil {
		return cfg, opts, err
	}
	cfg.Store = store
	opts.Home = store.Dir()
	if f.NoSessionLog {
		memory := ring.New(int64(f.MemoryLimit))
		cfg.Store = memory
		cfg.Catalog = store
		if m != nil {
			m.Ring(memory)
		}
		limitProcessMemory(int64(f.MemoryLimit))
	}
	return cfg, opts, nil
}

// limitProcessMemory has the garbage collector keep the process near the sessions' budget.
// Left alone, it would let garbage grow as large as the sessions themselves.
func limitProcessMemory(budget int64) {
	const runtimeBytes = 18 << 20
	present := debug.SetMemoryLimit(-1) // A negative limit only reads, and GOMEMLIMIT may have set a lower one.
	debug.SetMemoryLimit(min(present, budget*3/2+runtimeBytes))
}
