// Package pgtest runs private PostgreSQL clusters on loopback, for tests and
// benchmarks. It needs the server's programs, as Debian's postgresql package
// installs them, and touches no cluster but its own.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// The superuser of every cluster. The server checks the password.
const (
	User     = "refold"
	Password = "pgtest-Kd7-password"
)

// Cluster is one PostgreSQL server and its files.
type Cluster struct {
	dir       string
	addr      string
	settings  []string
	server    *process // nil while stopped
	databases atomic.Int64
}

// Start returns a running cluster that is removed when the test ends. Each
// setting is like "fsync=off". See [Require] for a machine without PostgreSQL.
func Start(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	cluster, err := Launch(t.Context(), settings...)
	Require(t, err)
	t.Cleanup(func() { Require(t, cluster.Close()) })
	return cluster
}

// Require fails the test on an error. If the error is that a program is not
// installed, it skips the test instead, unless CI is "true" in the environment.
func Require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Launch is [Start] for a program that is not a test. The caller closes the cluster.
func Launch(ctx context.Context, settings ...string) (*Cluster, error) {
	return LaunchIn(ctx, os.TempDir(), settings...)
}

// LaunchIn is [Launch] with the cluster's files in a new directory under parent.
func LaunchIn(ctx context.Context, parent string, settings ...string) (*Cluster, error) {
	return launch(ctx, parent, settings, func(c *Cluster) error {
		passwordFile := filepath.Join(c.dir, "password")
		if err := os.WriteFile(passwordFile, []byte(Password), 0o644); err != nil {
			return err
		}
		return run(ctx, c.dir, "initdb", "--pgdata", c.dataDir(), "--username", User, "--pwfile", passwordFile,
			"--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync")
	})
}

// Standby returns a new cluster that streams from this one, under the name
// "standby". It is read-only until "SELECT pg_promote()". The caller closes it.
func (c *Cluster) Standby(ctx context.Context) (*Cluster, error) {
	return launch(ctx, filepath.Dir(c.dir), append(slices.Clone(c.settings), "cluster_name=standby"), func(standby *Cluster) error {
		return run(ctx, standby.dir, "pg_basebackup", "--pgdata", standby.dataDir(), "--dbname", c.URL(),
			"--write-recovery-conf", "--checkpoint", "fast", "--no-sync", "--no-manifest")
	})
}

func launch(ctx context.Context, parent string, settings []string, makeData func(*Cluster) error) (*Cluster, error) {
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	dir, err := serverDir(parent)
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, addr: addr, settings: settings}
	err = makeData(c)
	if err == nil {
		err = c.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) dataDir() string { return filepath.Join(c.dir, "data") }

// Addr returns the server's host and port, which a restart keeps.
func (c *Cluster) Addr() string { return c.addr }

// URL returns the URL of the database "postgres", with the password.
func (c *Cluster) URL() string { return URL(c.addr, "postgres") }

// URL returns the URL of a database at a cluster's address, or at that of a proxy in front of it.
func URL(addr, database string) string {
	address := url.URL{Scheme: "postgres", User: url.UserPassword(User, Password), Host: addr, Path: database, RawQuery: "sslmode=disable"}
	return address.String()
}

// NewDatabase creates an empty database and returns its URL.
func (c *Cluster) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprint("test", c.databases.Add(1))
	return URL(c.addr, name), c.Exec(ctx, "CREATE DATABASE "+name)
}

// Exec runs each statement in the database "postgres", in a transaction of its own.
func (c *Cluster) Exec(ctx context.Context, statements ...string) error {
	conn, err := pgx.Connect(ctx, c.URL())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// Start starts a stopped cluster, and waits until it takes connections.
func (c *Cluster) Start(ctx context.Context) (err error) {
	host, port, _ := net.SplitHostPort(c.addr)
	args := []string{"-D", c.dataDir(), "-h", host, "-p", port, "-k", ""}
	for _, setting := range c.settings {
		args = append(args, "-c", setting)
	}
	c.server, err = serve(ctx, c.dir, c.URL(), syscall.SIGQUIT, "postgres", args...)
	return err
}

// Crash stops the server at once, with no checkpoint, so that the next Start has to recover.
func (c *Cluster) Crash() {
	if c.server != nil {
		c.server.stop()
		c.server = nil
	}
}

// Close stops the server and removes its files.
func (c *Cluster) Close() error {
	c.Crash()
	return os.RemoveAll(c.dir)
}
