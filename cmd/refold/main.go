// Command refold serves AI-agent sessions over the Muse Session Protocol, runs
// single turns, and looks after stored sessions.
package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	_ "github.com/refold/refold/cmd/refold/internal/startup" // for its effect on the first collection
	"github.com/refold/refold/eventlog/event"
)

const version = "0.3.0"

// thisClient names the command in the logs of the sessions that it opens.
var thisClient = event.Client{Name: "refold", Version: version}

// cli is the flags that every command has.
type cli struct {
	Version    kong.VersionFlag `help:"Print the version."`
	ConfigFile pathValue        `env:"REFOLD_CONFIG_FILE" placeholder:"FILE" help:"TOML file of settings. Default: $$XDG_CONFIG_HOME/refold/config.toml."`
	storeFlags
}

// subcommand is one command of the program. Its flags are the fields of target, which has its Run method.
type subcommand struct {
	name, help string
	target     any
}

func subcommands() []subcommand {
	return []subcommand{
		{"serve", "Serve the Muse Session Protocol, on stdio or a socket.", new(serveCmd)},
		{"acp", "Serve the Agent Client Protocol to an editor, on stdio.", new(acpCmd)},
		{"run", "Run one turn and print the answer.", new(runCmd)},
		{"ui", "Serve the inspector: web pages of the sessions, and of what needs a person.", new(uiCmd)},
		{"ls", "List stored sessions, newest first.", new(lsCmd)},
		{"show", "Print a session's transcript.", new(showCmd)},
		{"events", "Print a session's raw events.", new(eventsCmd)},
		{"request", "Print what the model was sent at one step.", new(requestCmd)},
		{"usage", "Add up tokens, by label and by model.", new(usageCmd)},
		{"approve", "Approve a call that waits for a person.", new(approveCmd)},
		{"reject", "Reject a call, or decline a question.", new(rejectCmd)},
		{"answer", "Answer the model's question.", new(answerCmd)},
		{"resolve", "Say whether a call with an unknown outcome happened.", new(resolveCmd)},
		{"complete", "Give a deferred call its result.", new(completeCmd)},
		{"cancel", "Cancel a session's turn.", new(cancelCmd)},
		{"retry", "Carry on a turn that has failed.", new(retryCmd)},
		{"fork", "Copy a session's history into a new session.", new(forkCmd)},
		{"export", "Write a session to stdout.", new(exportCmd)},
		{"import", "Store a session from an export.", new(importCmd)},
		{"verify", "Check stored sessions for damage.", new(verifyCmd)},
		{"repair", "Salvage a damaged session into a new one.", new(repairCmd)},
		{"rm", "Delete sessions.", new(rmCmd)},
		{"compact", "Have the model summarise a session's context.", new(compactCmd)},
		{"prune", "Drop a session's older turns.", new(pruneCmd)},
	}
}

const description = `Refold keeps AI-agent sessions as append-only event logs.

A session can be named by its id, by a unique prefix or suffix of that, or by its name. A setting such as --data-dir can also be REFOLD_DATA_DIR in the environment, or data-dir in the config file; a flag beats the environment, which beats the file.`

// parserFor returns a parser that knows only the command which args begin with, or else all of them.
// Reflecting on the flags of every command would take a tenth of a short run.
func parserFor(flags *cli, args ...string) *kong.Kong {
	known := subcommands()
	if i := slices.IndexFunc(known, func(c subcommand) bool { return len(args) > 0 && c.name == args[0] }); i >= 0 {
		known = known[i : i+1]
	}
	options := []kong.Option{
		kong.Name("refold"), kong.Description(description), kong.Vars{"version": version},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
	}
	for _, c := range known {
		options = append(options, kong.DynamicCommand(c.name, c.help, "", c.target))
	}
	return kong.Must(flags, options...)
}

func main() {
	os.Exit(run())
}

func run() int {
	var c cli
	app := newApp(&c)
	defer app.closeStore()
	defer app.stopTracing()
	command, err := parserFor(&c, os.Args[1:]...).Parse(os.Args[1:])
	if badSetting, ok := errors.AsType[exitCodeError](err); ok {
		return app.fail(badSetting)
	}
	if err != nil {
		return app.fail(usageError("%w\nUsage: refold <command> [flags]; see refold --help", err))
	}

	ctx := untilSignal()
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run(app)
	err = errors.Join(err, app.stdout.Flush())
	if received := receivedSignal(ctx); received != 0 && (err == nil || errors.Is(err, context.Canceled)) {
		return 128 + int(received)
	}
	return app.fail(err)
}
