//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// database is a primary and its synchronous standby.
type database struct {
	mu               sync.Mutex // held while either is down
	primary, standby *pgtest.Cluster
}

func launchDatabase(ctx context.Context) (*database, error) {
	primary, err := pgtest.Launch(ctx, "synchronous_standby_names=standby", "wal_keep_size=512MB", "wal_retrieve_retry_interval=50ms")
	if err != nil {
		return nil, err
	}
	standby, err := primary.Standby(ctx)
	if err != nil {
		return nil, errors.Join(err, primary.Close())
	}
	return &database{primary: primary, standby: standby}, nil
}

func (d *database) restart(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.primary.Crash()
	var err error
	// While the server is down, some outgoing connection may be given its port for a moment.
	for range 5 {
		err = d.primary.Start(ctx)
		if err == nil || sleepBetween(ctx, time.Second, 2*time.Second) != nil {
			break
		}
	}
	return err
}

// failOver destroys the primary, promotes the standby, and makes a new standby, for which commits then wait.
func (d *database) failOver(ctx context.Context, redirect func(primary string)) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.primary.Close(); err != nil {
		return err
	}
	d.primary, d.standby = d.standby, nil
	redirect(d.primary.Addr()) // Hosts meet it while it is still read-only.
	if err := d.primary.Exec(ctx, "SELECT pg_promote()"); err != nil {
		return err
	}
	d.standby, err = d.primary.Standby(ctx)
	return err
}

// expire ends a host's heartbeat without the host's knowing.
func (d *database) expire(ctx context.Context, host string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.primary.Exec(ctx, fmt.Sprintf(`DO $$ BEGIN
		UPDATE refold.hosts SET expires = now() WHERE name = '%s';
		EXCEPTION WHEN undefined_table THEN NULL; END $$`, host))
}

// fillDisk has each new commit fail for a moment, with the error of a server that is out of space. Heartbeats go on.
func (d *database) fillDisk(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.primary.Exec(ctx, `
		CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
		CREATE OR REPLACE TRIGGER no_space BEFORE INSERT ON refold.commits FOR EACH ROW EXECUTE FUNCTION no_space()`)
	if err != nil {
		return err
	}
	_ = sleepBetween(ctx, leaseTimeout/5, 2*leaseTimeout)
	// Dropping the trigger would need a lock that also waits for readers.
	return d.primary.Exec(ctx, `ALTER TABLE refold.commits DISABLE TRIGGER no_space`)
}

func (d *database) close() error {
	err := d.primary.Close()
	if d.standby != nil {
		err = errors.Join(err, d.standby.Close())
	}
	return err
}
