//go:build linux || darwin

package disk_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

func (b *bench) limitDescriptors(limit uint64) {
	var old syscall.Rlimit
	b.ok(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old))
	b.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: old.Max}))
	b.Cleanup(func() { b.ok(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old)) })
}

func TestShortOfDescriptorsTheStoreRefusesNewLogsAndServesTheRest(t *testing.T) {
	for _, heldByOthers := range []int{0, 60} {
		t.Run("", func(t *testing.T) {
			b := newBench(t, disk.Options{})
			b.ok(b.create(1).Close())
			b.limitDescriptors(128)
			for range heldByOthers {
				file, err := os.Open(os.DevNull)
				b.ok(err)
				defer file.Close()
			}
			var logs []eventlog.Log
			for {
				log, err := b.store.Create(t.Context(), event.ID{2, byte(len(logs))}, oneCommit)
				if err != nil {
					if refusal := want[*eventlog.LimitError](b, err); !strings.Contains(refusal.Error(), "128 open files") {
						t.Errorf("the refusal does not name the limit: %v", refusal)
					}
					break
				}
				defer log.Close()
				logs = append(logs, log)
			}
			if least := (128 - heldByOthers - 40) / 3; len(logs) < least || len(b.staged()) > 0 {
				t.Fatalf("%d logs were made, want %d or more; staging/ has %v", len(logs), least, b.staged())
			}
			_, err := b.store.Open(t.Context(), b.id)
			_ = want[*eventlog.LimitError](b, err)
			for _, log := range logs {
				b.ok(log.Append(t.Context(), numbered(2)))
				b.ok(log.PutCache(t.Context(), eventlog.StateCache, eventlog.Cache{At: 2}))
			}
			b.ok(logs[0].Close())
			b.holds(1)
		})
	}
}

// exhaustDescriptors takes every descriptor that is free, until release is called.
func (b *bench) exhaustDescriptors() (release func()) {
	var files []*os.File
	for {
		file, err := os.Open(os.DevNull)
		if err != nil {
			break
		}
		files = append(files, file)
	}
	return func() {
		for _, file := range files {
			b.ok(file.Close())
		}
	}
}

func TestAPassingLackOfDescriptorsHarmsNeitherTheJournalNorTheCatalog(t *testing.T) {
	b := newBench(t, alwaysBusy(disk.Options{}))
	b.limitDescriptors(128)
	listed := func(n int, due event.Time) eventlog.Commit {
		commit := numbered(n)
		commit.Listing = &eventlog.Listing{Session: b.id, Updated: 1, Due: due}
		return commit
	}
	log := b.create(1)
	b.ok(log.Append(t.Context(), listed(2, 0)))
	other, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	defer other.Close()
	b.ok(other.Append(t.Context(), numbered(2)))
	journals := b.journals()

	release := b.exhaustDescriptors()
	_, opening := b.store.Open(t.Context(), event.ID{3})
	_, reading := b.store.Read(t.Context(), b.id)
	_, asking := b.store.Ask(t.Context(), b.id, []byte("hello"))
	refusals := []error{opening, reading, asking, b.store.Probe(t.Context()), log.Append(t.Context(), listed(3, 5))}
	unharmed := other.Append(t.Context(), numbered(3))
	release()
	for _, err := range refusals {
		_ = want[*eventlog.LimitError](b, err)
	}
	b.ok(errors.Join(unharmed, log.Close(), other.Append(t.Context(), numbered(4))))
	b.holds(2)
	if now := b.journals(); !slices.Equal(now, journals) {
		t.Errorf("the journals were %v, and are %v", journals, now)
	}
}
