package main

import (
	"database/sql"
	"errors"
	"path/filepath"
	"sync"

	_ "github.com/mattn/go-sqlite3"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/host"
)

// The row id orders the log, and the one index is the check of the command's id.
const (
	sqliteOptions = "?_journal_mode=WAL&_synchronous=FULL&_cache_size=-65536&_mutex=no&_stmt_cache_size=64"
	sqliteSchema  = `CREATE TABLE events (seq INTEGER PRIMARY KEY, session BLOB, command BLOB, text TEXT, UNIQUE (session, command))`
	sqliteInsert  = `INSERT INTO events (session, command, text) VALUES (?, ?, ?) ON CONFLICT DO NOTHING`
)

// sqliteStore keeps all sessions in one table.
type sqliteStore struct {
	db                    *sql.DB
	begin, insert, commit *sql.Stmt
	submit                func(*command) error
}

// openSQLite makes each command a transaction.
func (d syncDelay) openSQLite(dir string) (bench.Store, error) {
	s, err := connectSQLite(dir)
	if err != nil {
		return nil, err
	}
	var writer sync.Mutex
	s.submit = func(c *command) error {
		writer.Lock()
		defer writer.Unlock()
		return c.outcome(d.after(s.store(c)))
	}
	return s, nil
}

// openGroupedSQLite makes the commands that wait together, from any session, one transaction.
func (d syncDelay) openGroupedSQLite(dir string) (bench.Store, error) {
	s, err := connectSQLite(dir)
	if err != nil {
		return nil, err
	}
	group := &grouper{commit: func(commands []*command) error { return d.after(s.storeAll(commands)) }}
	s.submit = group.submit
	return s, nil
}

// openSyncedSQLite returns the C library, with one sync a commit. It has one connection, since SQLite
// has one writer at a time, and queueing for it in the process is faster than its busy handler.
func openSyncedSQLite(dir string) (*sql.DB, error) {
	db, err := sql.Open("sqlite3", filepath.Join(dir, "sessions.db")+sqliteOptions)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return db, nil
}

func connectSQLite(dir string) (*sqliteStore, error) {
	db, err := openSyncedSQLite(dir)
	if err != nil {
		return nil, err
	}
	_, err = db.Exec(sqliteSchema)
	prepare := func(query string) (statement *sql.Stmt) {
		if err == nil {
			statement, err = db.Prepare(query)
		}
		return statement
	}
	s := &sqliteStore{db: db, begin: prepare("BEGIN IMMEDIATE"), insert: prepare(sqliteInsert), commit: prepare("COMMIT")}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *sqliteStore) store(c *command) error {
	result, err := s.insert.Exec(c.session[:], c.id[:], c.text)
	if err != nil {
		return err
	}
	rows, err := result.RowsAffected()
	c.seen = rows == 0
	return err
}

func (s *sqliteStore) storeAll(commands []*command) error {
	if _, err := s.begin.Exec(); err != nil {
		return err
	}
	for _, c := range commands {
		if err := s.store(c); err != nil {
			return err
		}
	}
	_, err := s.commit.Exec()
	return err
}

func (s *sqliteStore) NewSession() (bench.Session, error) {
	return session{host.NewID(), s.submit}, nil
}

func (s *sqliteStore) Close() error { return s.db.Close() }
