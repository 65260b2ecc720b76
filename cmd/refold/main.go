// Command refold serves AI-agent sessions over the Muse Session Protocol, runs
// single turns, and looks after stored sessions.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/alecthomas/kong"

	_ "github.com/refold/refold/cmd/refold/internal/startup" // for its effect on the first collection
	"github.com/refold/refold/eventlog/event"
)

const version = "0.3.0"

// thisClient names the command in the logs of the sessions that it opens.
var thisClient = event.Client{Name: "refold", Version: version}

type cli struct {
	Version    kong.VersionFlag `help:"Print the version."`
	ConfigFile pathValue        `env:"REFOLD_CONFIG_FILE" placeholder:"FILE" help:"TOML file of settings. Default: $$XDG_CONFIG_HOME/refold/config.toml."`
	storeFlags

	Serve    serveCmd    `cmd:"" help:"Serve the Muse Session Protocol, on stdio or a socket."`
	ACP      acpCmd      `cmd:"" name:"acp" help:"Serve the Agent Client Protocol to an editor, on stdio."`
	Run      runCmd      `cmd:"" help:"Run one turn and print the answer."`
	UI       uiCmd       `cmd:"" name:"ui" help:"Serve the inspector: web pages of the sessions, and of what needs a person."`
	Ls       lsCmd       `cmd:"" help:"List stored sessions, newest first."`
	Show     showCmd     `cmd:"" help:"Print a session's transcript."`
	Events   eventsCmd   `cmd:"" help:"Print a session's raw events."`
	Request  requestCmd  `cmd:"" help:"Print what the model was sent at one step."`
	Usage    usageCmd    `cmd:"" help:"Add up tokens, by label and by model."`
	Approve  approveCmd  `cmd:"" help:"Approve a call that waits for a person."`
	Reject   rejectCmd   `cmd:"" help:"Reject a call, or decline a question."`
	Answer   answerCmd   `cmd:"" help:"Answer the model's question."`
	Resolve  resolveCmd  `cmd:"" help:"Say whether a call with an unknown outcome happened."`
	Complete completeCmd `cmd:"" help:"Give a deferred call its result."`
	Cancel   cancelCmd   `cmd:"" help:"Cancel a session's turn."`
	Retry    retryCmd    `cmd:"" help:"Carry on a turn that has failed."`
	Fork     forkCmd     `cmd:"" help:"Copy a session's history into a new session."`
	Export   exportCmd   `cmd:"" help:"Write a session to stdout."`
	Import   importCmd   `cmd:"" help:"Store a session from an export."`
	Verify   verifyCmd   `cmd:"" help:"Check stored sessions for damage."`
	Repair   repairCmd   `cmd:"" help:"Salvage a damaged session into a new one."`
	Rm       rmCmd       `cmd:"" help:"Delete sessions."`
	Compact  compactCmd  `cmd:"" help:"Have the model summarise a session's context."`
	Prune    pruneCmd    `cmd:"" help:"Drop a session's older turns."`
}

const description = `Refold keeps AI-agent sessions as append-only event logs.

A session can be named by its id, by a unique prefix or suffix of that, or by its name. A setting such as --data-dir can also be REFOLD_DATA_DIR in the environment, or data-dir in the config file; a flag beats the environment, which beats the file.`

func main() {
	os.Exit(run())
}

func run() int {
	var c cli
	app := newApp(&c)
	defer app.closeStore()
	defer app.stopTracing()
	parser := kong.Must(&c, kong.Name("refold"), kong.Description(description), kong.Vars{"version": version},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}))
	command, err := parser.Parse(os.Args[1:])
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
