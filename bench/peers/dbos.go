package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/host"
)

// dbosAgent runs each turn as a workflow of three steps. DBOS keeps no
// conversation, so its model reads only the turn's own messages.
type dbosAgent struct {
	ctx    dbos.Context
	script *script
	db     *sql.DB // nil if DBOS opened its own

	submitted errgroup.Group
}

// openDefaultDBOS leaves SQLite to DBOS, which does not sync it at a commit.
func openDefaultDBOS(dir string, s *script) (agentRuntime, error) {
	return launchDBOS(dbos.Config{DatabaseURL: "sqlite:" + filepath.Join(dir, "dbos.db")}, s)
}

// openSyncedDBOS gives DBOS a database that syncs each commit.
func (d syncDelay) openSyncedDBOS(dir string, s *script) (agentRuntime, error) {
	db, err := openSyncedSQLite(dir)
	if err != nil {
		return nil, err
	}
	if err := d.delayCommits(db); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	runtime, err := launchDBOS(dbos.Config{SQLiteSystemDB: db}, s)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return runtime, nil
}

func openPostgresDBOS(url string, s *script) (agentRuntime, error) {
	return launchDBOS(dbos.Config{DatabaseURL: url}, s)
}

func launchDBOS(config dbos.Config, s *script) (*dbosAgent, error) {
	config.AppName = "support"
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	ctx, err := dbos.NewContext(context.Background(), config)
	if err != nil {
		return nil, err
	}
	d := &dbosAgent{ctx: ctx, script: s, db: config.SQLiteSystemDB}
	dbos.RegisterWorkflow(ctx, d.turn)
	return d, dbos.Launch(ctx)
}

func (d *dbosAgent) turn(ctx dbos.Context, prompt string) (string, error) {
	callTool := func(context.Context) (toolArgs, error) {
		d.script.bytesRead.Add(int64(len(prompt)))
		return toolArgs{orderNumber}, nil
	}
	var result string
	var toolErr error // DBOS stores a step's error, and by default does not run the step again.
	for calls := 0; callsTool(calls, toolErr != nil); calls++ {
		if _, err := dbos.RunAsStep(ctx, callTool, dbos.WithStepName("model")); err != nil {
			return "", err
		}
		result, toolErr = d.runTool(ctx)
	}
	answer := func(context.Context) (string, error) {
		d.script.bytesRead.Add(int64(len(prompt) + len(result)))
		return d.script.answer(), nil
	}
	return dbos.RunAsStep(ctx, answer, dbos.WithStepName("model"))
}

func (d *dbosAgent) runTool(ctx dbos.Context) (string, error) {
	if !d.script.wakeAt.IsZero() {
		_, err := dbos.Sleep(ctx, d.script.sleep())
		return "", err
	}
	return dbos.RunAsStep(ctx, func(context.Context) (string, error) { return d.script.runTool() }, dbos.WithStepName(toolName))
}

func (d *dbosAgent) submit(_, turn host.ID) error {
	workflow, err := dbos.RunWorkflow(d.ctx, d.turn, prompt, dbos.WithWorkflowID(turn.String()))
	if err == nil {
		d.submitted.Go(func() error {
			_, err := workflow.GetResult()
			return err
		})
	}
	return err
}

func (d *dbosAgent) awaitIdle() error { return d.submitted.Wait() }

func (*dbosAgent) newSession(host.ID) error { return nil }

func (d *dbosAgent) runTurn(_, turn host.ID) (string, error) {
	workflow, err := dbos.RunWorkflow(d.ctx, d.turn, prompt, dbos.WithWorkflowID(turn.String()))
	if err != nil {
		return "", err
	}
	return workflow.GetResult()
}

func (d *dbosAgent) answerOf(_, turn host.ID) (string, error) {
	workflow, err := dbos.RetrieveWorkflow[string](d.ctx, turn.String())
	if err != nil {
		return "", err
	}
	return workflow.GetResult()
}

func (d *dbosAgent) Close() error {
	err := dbos.Shutdown(d.ctx, time.Minute)
	if d.db == nil {
		return err
	}
	return errors.Join(err, d.db.Close())
}
