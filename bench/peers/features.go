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
	"github.com/refold/refold/host/runner/echo"
)

// client uses a host through one interface. A session is named as that interface names it.
// A method returns [errors.ErrUnsupported] if the interface lacks the feature.
type client interface {
	// start makes a session and runs its first turn.
	start(prompt string) (session string, err error)
	turn(session, prompt string) error
	// history reads a whole session, and returns how often it saw [marker].
	history(session string) (markers int, err error)
	// list reads the first page of sessions.
	list() error
	fork(session string) error
	erase(session string) error
	// close also closes the host.
	close() error
}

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

// featureNames are the columns of the table, in the order in which [featureRun.timeAll] fills them.
var featureNames = []string{"New session and turn", "Next turn", "Read history", "List", "Fork", "Delete"}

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

	for _, store := range []struct {
		name   string
		create func() (storage, error)
	}{
		{"Disk", s.newDiskStorage},
		{"Ring", newRingStorage},
		{"PostgreSQL", func() (storage, error) { return newPostgresStorage(cluster) }},
	} {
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
	store, err := at.open()
	if err != nil {
		return nil, err
	}
	h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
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
	return featureRun{h, c, size, 2*s.rounds - 1}.timeAll()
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

// featureRun is one client of one host, with inputs of one size.
type featureRun struct {
	host    *host.Host
	client  client
	size    featureSize
	repeats int
}

func (r featureRun) timeAll() ([]samples, error) {
	session, err := r.grownSession()
	if err != nil {
		return nil, err
	}
	prompt := promptOf(r.size.promptBytes)
	features := []struct {
		use     func() error
		repeats int
	}{
		{func() error { _, err := r.client.start(prompt); return err }, r.repeats},
		{func() error { return r.client.turn(session, shortPrompt) }, r.repeats},
		{func() error { return r.readHistory(session) }, r.repeats},
		{r.client.list, r.repeats},
		{func() error { return r.client.fork(session) }, r.repeats},
		{func() error { return r.client.erase(session) }, 1},
	}
	seconds := make([]samples, len(features))
	for i, feature := range features {
		seconds[i], err = timeRepeatedly(feature.use, feature.repeats)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", featureNames[i], err)
		}
	}
	return seconds, nil
}

// timeRepeatedly returns nil for a feature that the interface lacks.
func timeRepeatedly(use func() error, repeats int) (seconds samples, err error) {
	for range repeats {
		took, err := timed(use)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, took.Seconds())
	}
	return seconds, nil
}

// grownSession has the client make a session, and adds its other turns through the Go API, which is quicker.
func (r featureRun) grownSession() (string, error) {
	title := host.NewID().String()
	session, err := r.client.start(title + " " + shortPrompt)
	if err != nil {
		return "", err
	}
	found, err := r.host.Find(context.Background(), host.Query{Title: title})
	if err != nil {
		return "", err
	}
	if len(found.Sessions) != 1 {
		return "", fmt.Errorf("%d sessions have the title of the new one", len(found.Sessions))
	}
	id := found.Sessions[0].Session.String()
	for range r.size.turns - 1 {
		if err := (goClient{r.host}).turn(id, shortPrompt); err != nil {
			return "", err
		}
	}
	if _, isOtherProcess := r.client.(cliClient); isOtherProcess {
		return session, unloadIfDurable(r.host, id)
	}
	return session, nil
}

func (r featureRun) readHistory(session string) error {
	markers, err := r.client.history(session)
	if err == nil && markers < 2*r.size.turns {
		return fmt.Errorf("the history of %d turns had %d messages", r.size.turns, markers)
	}
	return err
}
