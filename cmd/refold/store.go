package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/adrg/xdg"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
)

// storeFlags choose where sessions are stored. Every command has them.
type storeFlags struct {
	DataDir pathValue `setting:"" placeholder:"DIR" help:"Where sessions are stored. Default: $$XDG_DATA_HOME/refold."`

	// Store is a plain string, because the parser would quote a value that it refuses, password and all.
	Store        string        `setting:"" placeholder:"URL" help:"Store sessions in PostgreSQL instead, at a URL like postgres://USER@HOST/DATABASE. Keep its password out of the command line, in REFOLD_STORE or PGPASSWORD."`
	StoreSchema  string        `setting:"" placeholder:"NAME" help:"With --store, the schema that holds the sessions. Default: refold."`
	LeaseTimeout durationValue `setting:"" default:"15s" help:"With --store, how long a silent host keeps its sessions before another may take them."`
}

// sessionStore is a durable store, with what the commands say about it.
type sessionStore interface {
	eventlog.Store
	// Dir names the store for people.
	Dir() string
	// Size returns the bytes that a session takes.
	Size(session event.ID) int64
}

// openStore returns the store that the flags choose. The options apply if that is the disk.
func (a *app) openStore(opts disk.Options) (sessionStore, error) {
	flags := a.flags.storeFlags
	switch {
	case flags.Store == "" && flags.StoreSchema != "":
		return nil, usageError("--store-schema names a schema in PostgreSQL: set --store too, or drop it")
	case flags.Store == "":
		return disk.New(cmp.Or(string(flags.DataDir), filepath.Join(xdg.DataHome, "refold")), opts)
	case flags.DataDir != "":
		return nil, usageError("--store and --data-dir are two places for sessions: set one, and check REFOLD_STORE, REFOLD_DATA_DIR and the config file too")
	case flags.LeaseTimeout == 0:
		return nil, configError("a --lease-timeout of 0 leaves no time for heartbeats: use one such as 15s")
	}
	if a.database == nil {
		store, err := postgres.Connect(context.Background(), flags.Store, postgres.Options{
			Schema: flags.StoreSchema, KeepSchema: true, LeaseTimeout: time.Duration(flags.LeaseTimeout), Logger: a.logger,
		})
		if err != nil {
			return nil, configError("cannot use --store: %w", err)
		}
		a.database = store
	}
	return databaseStore{a.database}, nil
}

// prepareStore makes a server fail at its start, and not at its first session, if its database cannot keep sessions.
// It migrates the schema, which no other command does.
func prepareStore(ctx context.Context, store eventlog.Store) error {
	database, ok := store.(databaseStore)
	if !ok {
		return nil
	}
	err := database.Migrate(ctx)
	if err == nil {
		err = database.Prepare(ctx)
	}
	if failure, ok := errors.AsType[*postgres.DatabaseError](err); ok && failure.Problem != postgres.Unreachable {
		return exitCodeError{exitConfig, err}
	}
	return err
}

// existingStoreHost is newStoreHost for a command that checks or deletes, and so must not take a mistyped store for an empty one.
func (a *app) existingStoreHost(ctx context.Context) (storeHost, error) {
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return st, err
	}
	if database, ok := st.store.(databaseStore); ok {
		exists, err := database.Exists(ctx)
		if err == nil && !exists {
			err = fmt.Errorf("%s has no store in the schema %s: check --store and --store-schema", database.Dir(), database.Schema())
		}
		return st, err
	}
	if _, err := os.Stat(st.store.Dir()); errors.Is(err, fs.ErrNotExist) {
		return st, fmt.Errorf("the data directory %s does not exist: check --data-dir", st.store.Dir())
	}
	return st, nil
}

// closeStore frees the leases that a command still holds in a database, which would otherwise have to expire.
func (a *app) closeStore() {
	if a.database != nil {
		_ = a.database.Close()
	}
}

// databaseStore is the PostgreSQL store as a [sessionStore].
type databaseStore struct{ *postgres.Store }

func (s databaseStore) Dir() string { return s.Location() }

// Size returns 0 for a session that cannot be measured, as the disk's does.
func (s databaseStore) Size(session event.ID) int64 {
	size, _ := s.Store.Size(context.Background(), session)
	return size
}
