package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

// launchPostgres starts a server with default settings on the disk that is being measured.
func (s *suite) launchPostgres() (*pgtest.Cluster, error) {
	return pgtest.LaunchIn(context.Background(), filepath.Dir(s.dir))
}

// measurePostgres compares acks on one server. Each run gets an empty database.
func (s *suite) measurePostgres() (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	inNewDatabase := func(name string, open func(context.Context, string) (bench.Store, error)) *contender {
		return &contender{name, func(string) (bench.Store, error) {
			url, err := cluster.NewDatabase(context.Background())
			if err != nil {
				return nil, err
			}
			return open(context.Background(), url)
		}}
	}
	pair := []*contender{inNewDatabase("Refold", openRefoldOnPostgres), inNewDatabase("one conditional insert a command", openInserter)}

	// A run lasts a second, because that is how often a busy session's row moves in Refold's indexes.
	longer := *s
	longer.load = s.longLoad

	for _, shape := range []bench.Shape{alone, some, many} {
		var rates [2]samples
		for round := range s.rounds {
			for turn := range pair {
				i := (turn + round) % len(pair)
				if !s.selects(shapeName(shape), pair[i].name) {
					continue
				}
				result, err := longer.drive(pair[i], shape)
				if err := errors.Join(err, s.stopped()); err != nil {
					return fmt.Errorf("%s, %s: %w", pair[i].name, shapeName(shape), err)
				}
				rates[i] = append(rates[i], result.Rate())
			}
		}
		if rates[0] == nil || rates[1] == nil {
			continue
		}
		name := fmt.Sprintf("Acks a second on PostgreSQL, %s: %s against %s", shapeName(shape), pair[0].name, pair[1].name)
		s.compare(name, perSecond, rates[0], rates[1])
	}
	return nil
}

// refoldOnPostgres is a host and the store that it is closed with.
type refoldOnPostgres struct {
	bench.Store
	database *postgres.Store
}

func openRefoldOnPostgres(ctx context.Context, url string) (bench.Store, error) {
	database, err := postgres.Connect(ctx, url, postgres.Options{})
	if err != nil {
		return nil, err
	}
	engine, err := bench.On(database)
	return refoldOnPostgres{engine, database}, err
}

func (r refoldOnPostgres) Close() error { return errors.Join(r.Store.Close(), r.database.Close()) }

// The insert is a prepared statement. It is fenced by a lease, and its one index is the check of the command's id.
const (
	inserterConnections = 32
	inserterSchema      = `
		CREATE TABLE leases (session uuid PRIMARY KEY, epoch bigint NOT NULL);
		CREATE TABLE events (seq bigserial, session uuid, command uuid, text text, PRIMARY KEY (session, command))`
	conditionalInsert = `
		INSERT INTO events (session, command, text) SELECT session, $2, $3 FROM leases WHERE session = $1 AND epoch = 1
		ON CONFLICT DO NOTHING`
)

// inserter is what a service would write by hand: a pool that sends one statement for each command.
type inserter struct{ pool *pgxpool.Pool }

func openInserter(ctx context.Context, url string) (bench.Store, error) {
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&pool_max_conns=%d", url, inserterConnections))
	if err != nil {
		return nil, err
	}
	store := inserter{pool}
	if err := store.prepare(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return store, nil
}

// prepare makes the tables, and opens every connection so that no measurement pays for that.
func (s inserter) prepare(ctx context.Context) error {
	if _, err := s.pool.Exec(ctx, inserterSchema); err != nil {
		return err
	}
	for range inserterConnections {
		conn, err := s.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

func (s inserter) NewSession() (bench.Session, error) {
	session := insertedSession{s.pool, host.NewID()}
	_, err := s.pool.Exec(context.Background(), `INSERT INTO leases VALUES ($1, 1)`, session.id)
	return session, err
}

func (s inserter) Close() error {
	s.pool.Close()
	return nil
}

type insertedSession struct {
	pool *pgxpool.Pool
	id   [16]byte
}

func (s insertedSession) Submit(id host.ID, text string) error {
	tag, err := s.pool.Exec(context.Background(), conditionalInsert, s.id, [16]byte(id), text)
	if err == nil && tag.RowsAffected() == 0 {
		return errSeen
	}
	return err
}
