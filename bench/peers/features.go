package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
)

// client uses a host through one interface. A session is named as that interface names it.
// A method returns [errors.ErrUnsupported] if the interface lacks the feature.
type client interface {
	// start makes a session and runs its first turn.
	start(prompt string) (session string, err error)
	turn(session, prompt string) error
	// approvedTurn runs a turn that asks for one approval, and gives it.
	approvedTurn(session, prompt string) error
	// history reads a whole session, and returns how often it saw [marker].
	history(session string) (markers int, err error)
	// list reads the first page of sessions.
	list() error
	fork(session string) error
	// compact returns once the session's summary is stored.
	compact(session string) error
	erase(session string) error
	// close also closes the host.
	close() error
}

var errNoApproval = errors.New("the turn asked for no approval")

// marker is in each prompt once, and so in each answer of the echo runner.
const marker = "parcel"

// listPageSize is what a client asks for, where it can.
const listPageSize = 50

func promptOf(bytes int) string {
	const filler = " The customer asks whether the order can still be changed."
	return (marker + strings.Repeat(filler, bytes/len(filler)+1))[:bytes]
}

var shortPrompt = promptOf(300)

// featureSize is the size of the inputs.
type featureSize struct{ promptBytes, turns, sessions int }

// storage is a place for sessions.
type storage struct {
	open  func() (eventlog.Store, error)
	flags []string // that name it to the command line; nil if another process cannot reach it
}

// measureFeatures times each feature through each interface, on each store, with small inputs and with large.
func (s *suite) measureFeatures() (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	interfaces := []struct {
		name    string
		connect func(*host.Host, storage) (client, error)
	}{{"Go", connectGo}, {"MSP", connectMSP}, {"ACP", connectACP}, {"AG-UI", connectAGUI}, {"CLI", s.connectCLI}}

	for _, store := range s.storagesOn(cluster) {
		small, smallErr := store.create()
		large, largeErr := store.create()
		if err := errors.Join(smallErr, largeErr); err != nil {
			return err
		}
		for _, via := range interfaces {
			onSmall, smallErr := s.timeFeatures(small, via.connect, s.smallInputs)
			if errors.Is(smallErr, errors.ErrUnsupported) {
				continue
			}
			onLarge, largeErr := s.timeFeatures(large, via.connect, s.largeInputs)
			if err := errors.Join(smallErr, largeErr, s.stopped()); err != nil {
				return fmt.Errorf("%s through %s: %w", store.name, via.name, err)
			}
			s.addRow(featuresTable, append([]string{store.name, via.name}, featureCells(onSmall, onLarge)...)...)
		}
	}
	return nil
}

func featureCells(small, large []samples) []string {
	cells := make([]string, len(small))
	for i := range cells {
		if small[i] != nil {
			cells[i] = figure(small[i].median()*1e3) + " / " + figure(large[i].median()*1e3)
		}
	}
	return cells
}

// storageKind makes empty places for sessions.
type storageKind struct {
	name      string
	isDurable bool
	create    func() (storage, error)
}

func (s *suite) storagesOn(cluster *pgtest.Cluster) []storageKind {
	return []storageKind{
		{"Disk", true, s.newDiskStorage},
		{"Ring", false, newRingStorage},
		{"PostgreSQL", true, func() (storage, error) { return newPostgresStorage(cluster) }},
	}
}

func (s *suite) newDiskStorage() (storage, error) {
	dir := filepath.Join(s.dir, host.NewID().String())
	open := func() (eventlog.Store, error) { return disk.New(dir, disk.Options{}) }
	return storage{open, []string{"--data-dir", dir}}, nil
}

func newRingStorage() (storage, error) {
	return storage{open: func() (eventlog.Store, error) { return ring.New(1 << 30), nil }}, nil
}

func newPostgresStorage(cluster *pgtest.Cluster) (storage, error) {
	url, err := cluster.NewDatabase(context.Background())
	open := func() (eventlog.Store, error) { return postgres.Connect(context.Background(), url, postgres.Options{}) }
	return storage{open, []string{"--store", url}}, err
}

// timeFeatures returns the seconds that each feature took on a new host, or nil for one that is not there.
func (s *suite) timeFeatures(at storage, connect func(*host.Host, storage) (client, error), size featureSize) (seconds []samples, err error) {
	runner, err := newFeatureRunner(promptOf(size.promptBytes))
	if err != nil {
		return nil, err
	}
	store, err := at.open()
	if err != nil {
		return nil, err
	}
	h, err := host.New(host.Config{Store: store, NewRunner: runner.forSession})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, closeWithStore(h, store)) }()
	if err := storeSessions(h, size.sessions); err != nil {
		return nil, err
	}
	c, err := connect(h, at)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.close()) }()
	return featureRun{host: h, runner: runner, client: c, size: size, repeats: 2*s.rounds - 1}.timeAll()
}

// storeSessions adds sessions of one turn until the host's store has that many.
func storeSessions(h *host.Host, sessions int) error {
	stored, err := h.Find(context.Background(), host.Query{})
	if err != nil {
		return err
	}
	var writers errgroup.Group
	writers.SetLimit(16)
	for range sessions - len(stored.Sessions) {
		writers.Go(func() error {
			session, err := goClient{h}.start(shortPrompt)
			if err != nil {
				return err
			}
			return unloadIfDurable(h, session)
		})
	}
	return writers.Wait()
}

// unloadIfDurable leaves an ephemeral session loaded, since closing it would end it.
func unloadIfDurable(h *host.Host, session string) error {
	id, err := host.ParseID(session)
	if err != nil || !h.Durable() {
		return err
	}
	return h.CloseSession(context.Background(), id)
}
