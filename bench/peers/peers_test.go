package main

import (
	"errors"
	"testing"
	"time"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/host"
)

// A peer that skipped the check of ids would be doing less work than Refold.
func TestPeersCheckCommandIDsWithinASession(t *testing.T) {
	for _, peer := range []*contender{jsonLines, sqlite, grouped, bolt, pebbleDB} {
		t.Run(peer.name, func(t *testing.T) {
			store, err := peer.open(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer store.Close()
			sessions, err := bench.NewSessions(store, 2)
			if err != nil {
				t.Fatal(err)
			}
			id := host.NewID()
			for _, want := range []error{nil, errSeen} {
				for i, session := range sessions {
					if err := session.Submit(id, "text"); !errors.Is(err, want) {
						t.Errorf("session %d: got %v, want %v", i, err, want)
					}
				}
				if _, err := bench.Drive(sessions, 8, bench.Limit{Commands: 64, Time: time.Minute}); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

func TestSQLiteSyncsEveryCommit(t *testing.T) {
	s, err := connectSQLite(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for pragma, want := range map[string]string{"journal_mode": "wal", "synchronous": "2"} {
		var got string
		if err := s.db.QueryRow("PRAGMA " + pragma).Scan(&got); err != nil || got != want {
			t.Errorf("%s is %q, %v; want %q", pragma, got, err, want)
		}
	}
}
