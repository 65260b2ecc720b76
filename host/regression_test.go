package host_test

import (
	"context"
	"errors"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

// regressLateStore lets something happen after each Read, so that the reader is out of date at once.
type regressLateStore struct {
	eventlog.Store
	meanwhile func()
}

func (s regressLateStore) Read(ctx context.Context, session host.ID) (eventlog.Reader, error) {
	defer s.meanwhile()
	return s.Store.Read(ctx, session)
}

func TestReadersOutlastAnyNumberOfPrunes(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	store, err := disk.New(t.TempDir(), disk.Options{SegmentSize: 1})
	check(err)
	writer, err := host.New(host.Config{Store: store, NewRunner: echo.New, Pool: host.NoPool})
	check(err)
	s, err := writer.Start(ctx, host.StartOptions{})
	check(err)
	check(s.Close(ctx))

	// Neither host has a pool, so only the test reads the store.
	var prunes int
	reader, err := host.New(host.Config{Store: regressLateStore{store, func() {
		if prunes--; prunes < 0 {
			return
		}
		s, err := writer.Resume(ctx, s.ID(), host.OpenOptions{})
		check(err)
		_, err = s.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: "hi"}})
		check(errors.Join(err, s.Close(ctx)))
		_, err = writer.Prune(ctx, s.ID(), host.PruneOptions{})
		check(err)
	}}})
	check(err)

	prunes = 6
	_, err = reader.Read(ctx, s.ID())
	check(err)
	prunes = 6
	_, err = reader.Verify(ctx, s.ID())
	check(err)
}
