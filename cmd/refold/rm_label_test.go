package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

func TestRmByLabelErasesOneCustomer(t *testing.T) {
	t.Parallel()
	u := storeUser{t, shortHome(t), ""}
	erased := []string{
		u.sessionOf("run", "--label", "customer=north", "one"),
		u.sessionOf("run", "--label", "customer=north", "two"),
	}
	kept := u.sessionOf("run", "--label", "customer=south", "three")

	u.run(2, "", "rm", "--label", "customer=north") // nobody has confirmed it
	u.prints("one", "show", erased[0])

	u.run(0, "", "rm", "--yes", "--label", "customer=north")
	for _, session := range erased {
		u.run(1, "", "show", session)
	}
	u.prints(`^$`, "ls", "--json", "--label", "customer=north")
	u.prints("three", "show", kept)
}

func TestRmByLabelTakesTheChildrenToo(t *testing.T) {
	t.Parallel()
	u := storeUser{t, shortHome(t), ""}
	dir := filepath.Join(u.home, "data")
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: echo.New}))
	create := func(options host.StartOptions) host.ID { return must(h.Create(t.Context(), options)) }
	parent := create(host.StartOptions{Labels: host.Labels{"customer": "north"}})
	child := create(host.StartOptions{Parent: parent})
	grandchild := create(host.StartOptions{Parent: child})
	otherParent := create(host.StartOptions{Labels: host.Labels{"customer": "south"}})
	otherChild := create(host.StartOptions{Parent: otherParent})
	if err := h.Close(t.Context()); err != nil {
		t.Fatal(err)
	}

	// The children inherit the label, so each is chosen twice over. It must be deleted once, before its parent.
	report := "^deleted " + grandchild.String() + "\ndeleted " + child.String() + "\ndeleted " + parent.String() + "\n$"
	u.prints(report, "rm", "--data-dir", dir, "--yes", "--label", "customer=north")

	for _, erased := range []host.ID{parent, child, grandchild} {
		u.run(1, "", "show", "--data-dir", dir, erased.String())
	}
	u.prints("child of +"+otherParent.String(), "show", "--data-dir", dir, otherChild.String())
	u.run(0, "", "show", "--data-dir", dir, otherParent.String())
}

// unreachableStore fails every read, as a database does during an outage.
type unreachableStore struct{ *disk.Store }

func (unreachableStore) Read(context.Context, host.ID) (eventlog.Reader, error) {
	return nil, &host.StorageError{Op: "read the log", Err: io.ErrUnexpectedEOF}
}

func TestRetentionKeepsASessionThatItCannotRead(t *testing.T) {
	t.Parallel()
	store := unreachableStore{must(disk.New(t.TempDir(), disk.Options{}))}
	h := must(host.New(host.Config{Store: store, Pool: host.NoPool}))
	defer func() { _ = h.Close(t.Context()) }()
	rm := rmCmd{OlderThan: new(durationValue)}
	if err := rm.checkRetention(t.Context(), storeHost{h, store}, []host.ID{host.NewID()}); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the check returned %v", err)
	}
}
