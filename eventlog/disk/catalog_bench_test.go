package disk_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

const (
	pageSize = 20
	farOff   = event.Time(1 << 50)
)

// unsyncedFS makes large stores quickly.
type unsyncedFS struct{ disk.OS }

func (unsyncedFS) Sync(string) error { return nil }

// sleepingListing is that of a session with a timer. A page of the oldest have failed instead.
func sleepingListing(n int) eventlog.Listing {
	listing := eventlog.Listing{Updated: event.Time(n + 1), Name: eventlog.NameDigest(fmt.Sprint(n)), Marks: eventlog.MarkFailed}
	if n >= pageSize {
		listing.Marks, listing.Unfinished, listing.Due = eventlog.MarkTimer, true, farOff
	}
	return listing
}

// fillStore makes sessions, passes each log to finish, and returns another process's store of them.
func fillStore(b *testing.B, sessions int, finish func(eventlog.Log) error) *disk.Store {
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	store, err := disk.New(b.TempDir(), disk.Options{FS: unsyncedFS{}})
	must(err)
	for n := range sessions {
		log, err := store.Create(b.Context(), numberedSession(n), func(yield func(eventlog.Commit, error) bool) { yield(listedCommit(n, 1, sleepingListing(n)), nil) })
		must(err)
		must(finish(log))
	}
	store, err = disk.New(store.Dir(), disk.Options{})
	must(err)
	return store
}

// measure leaves out the first call, which reads the catalog.
func measure(b *testing.B, name string, call func() error) {
	b.Run(name, func(b *testing.B) {
		err := call()
		for b.Loop() {
			err = errors.Join(err, call())
		}
		if err != nil {
			b.Fatal(err)
		}
	})
}

// BenchmarkFirstPage measures each filter in a process that is already running.
func BenchmarkFirstPage(b *testing.B) {
	sizes := []int{1000, 100_000}
	if testing.Short() {
		sizes = []int{2 * pageSize}
	}
	readNoLog := func(context.Context, event.ID) (eventlog.Listing, error) {
		b.Error("a log was read")
		return eventlog.Listing{}, nil
	}
	for _, sessions := range sizes {
		store := fillStore(b, sessions, eventlog.Log.Close)
		for _, filter := range []struct {
			name  string
			query eventlog.Query
			rows  int
		}{
			{"common-mark", eventlog.Query{Marks: eventlog.MarkTimer}, pageSize},
			{"rare-mark", eventlog.Query{Marks: eventlog.MarkFailed}, pageSize},
			{"absent-mark", eventlog.Query{Marks: eventlog.MarkUnknown}, 0},
			{"name", eventlog.Query{Name: sleepingListing(3).Name}, 1},
			{"short-id", eventlog.Query{ShortID: numberedSession(3).String()[:8]}, 1},
			{"all-due", eventlog.Query{DueBy: farOff}, pageSize},
			{"idle-poll", eventlog.Query{DueBy: farOff - 1, Unleased: true}, 0},
		} {
			measure(b, fmt.Sprintf("%s/sessions=%d", filter.name, sessions), func() error {
				rows := 0
				for _, err := range store.Find(b.Context(), filter.query, readNoLog) {
					if err != nil {
						return err
					}
					rows++
					if rows == pageSize {
						break
					}
				}
				if rows != filter.rows {
					return fmt.Errorf("found %d rows, want %d", rows, filter.rows)
				}
				return nil
			})
		}
	}
}

// BenchmarkSurvey measures one survey of sessions that are parked: unloaded, or at rest in
// another process. There are fewer of the second kind, since each holds a descriptor.
func BenchmarkSurvey(b *testing.B) {
	rest := func(log eventlog.Log) error {
		b.Cleanup(func() { _ = log.Close() })
		return log.Abilities().Rester.Rest()
	}
	for _, parked := range []struct {
		how      string
		sessions int
		finish   func(eventlog.Log) error
	}{{"unloaded", 10_000, eventlog.Log.Close}, {"resting", 2000, rest}} {
		sessions := make([]event.ID, parked.sessions)
		if testing.Short() {
			sessions = sessions[:40]
		}
		for n := range sessions {
			sessions[n] = numberedSession(n)
		}
		store := fillStore(b, len(sessions), parked.finish)
		measure(b, fmt.Sprintf("%s/sessions=%d", parked.how, len(sessions)), func() error {
			_, err := store.Survey(b.Context(), sessions)
			return err
		})
	}
}
