package main

import (
	"errors"
	"testing"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

func TestTheInserterChecksCommandIDs(t *testing.T) {
	store, err := openInserter(t.Context(), pgtest.Start(t).URL())
	pgtest.Require(t, err)
	defer store.Close()
	session, err := store.NewSession()
	pgtest.Require(t, err)
	id := host.NewID()
	for _, want := range []error{nil, errSeen} {
		if err := session.Submit(id, "text"); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
