package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog/postgres/pgtest"
)

// streamScale is the size of the streaming loads.
type streamScale struct {
	counts      []int // of turns that stream at once
	tokens      int   // of each reply
	firstTokens int   // how many are timed on each server in a round
}

// arrivalInterval is the time between the starts of two streams.
const arrivalInterval = time.Millisecond

var streamsTable = &table{"Streams", []string{"Load", "Server", "CPU for each token", "Memory for each stream", "Peak resident", "Tokens a second in a stream"}}

// streamPair is a server and what it is compared with.
type streamPair struct{ server, base *streamServer }

func (s *suite) measureStreams() error {
	return s.compareStreams(
		streamPair{chatOnDisk, plainProxy},
		streamPair{chatOnPostgres, plainProxy})
}

func (s *suite) measureADKStreams() error {
	return s.compareStreams(
		streamPair{server: responsesOnDisk, base: adkOnDisk},
		streamPair{server: responsesOnPostgres, base: adkOnPostgres})
}

// streamFigures has a sample from each round.
type streamFigures struct{ cpuPerToken, memoryPerStream, peakResident, tokenRate samples }

func (s *suite) compareStreams(pairs ...streamPair) (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	for _, count := range s.streams.counts {
		load := fmt.Sprintf("%d streams", count)
		var servers []*streamServer
		figures := map[*streamServer]*streamFigures{}
		for _, pair := range pairs {
			for _, server := range []*streamServer{pair.base, pair.server} {
				if figures[server] == nil && s.selects(load, server.name) {
					servers, figures[server] = append(servers, server), &streamFigures{}
				}
			}
		}
		for server := range interleaved(servers, s.rounds) {
			err := s.withServer(server, cluster, s.streams.tokens, func(p *serverProcess) error { return figures[server].add(p, count, s.streams.tokens) })
			if err := errors.Join(err, s.stopped()); err != nil {
				return fmt.Errorf("%s, %s: %w", server.name, load, err)
			}
		}
		for _, server := range servers {
			f := figures[server]
			s.addRow(streamsTable, load, server.name,
				duration(f.cpuPerToken.median()), byteSize(f.memoryPerStream.median()), byteSize(f.peakResident.median()), figure(f.tokenRate.median()))
		}
		for _, pair := range pairs {
			if ours, theirs := figures[pair.server], figures[pair.base]; ours != nil && theirs != nil {
				sides := fmt.Sprintf("%s: %s against %s", load, pair.server.name, pair.base.name)
				s.compare("CPU for each token, "+sides, duration, ours.cpuPerToken, theirs.cpuPerToken)
				s.compare("Memory for each stream, "+sides, byteSize, ours.memoryPerStream, theirs.memoryPerStream)
			}
		}
	}
	return nil
}

// withServer calls use with a new process, which has an empty store and a model whose replies have that many tokens.
func (s *suite) withServer(server *streamServer, cluster *pgtest.Cluster, tokens int, use func(*serverProcess) error) error {
	model := startPacedModel(tokens)
	defer model.Close()
	_, err := s.inNewDir(func(dir string) (err error) {
		order := serverOrder{ModelURL: model.URL, Dir: dir}
		if server.onPostgres {
			if order.Database, err = cluster.NewDatabase(context.Background()); err != nil {
				return err
			}
		}
		p, err := startServer(server, order)
		if err != nil {
			return err
		}
		return errors.Join(use(p), p.Close())
	})
	return err
}

// add runs one turn in each of count new conversations. All that the process does for them counts, from making a session to storing its answer.
func (f *streamFigures) add(p *serverProcess, count, tokens int) error {
	before, err := usageOf(p.cmd.Process)
	if err != nil {
		return err
	}
	rates := make(samples, count)
	var clients errgroup.Group
	began := time.Now()
	for i := range count {
		time.Sleep(time.Until(began.Add(time.Duration(i) * arrivalInterval)))
		clients.Go(func() error {
			turn, err := p.newChatter().turn(tokens)
			rates[i] = float64(tokens) / turn.lastEvent.Sub(turn.firstToken).Seconds()
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	after, err := usageOf(p.cmd.Process)
	f.cpuPerToken = append(f.cpuPerToken, (after.cpuSeconds-before.cpuSeconds)/float64(count*tokens))
	f.memoryPerStream = append(f.memoryPerStream, (after.peakResident-before.resident)/float64(count))
	f.peakResident = append(f.peakResident, after.peakResident)
	f.tokenRate = append(f.tokenRate, rates.median())
	return err
}

var firstTokenTable = &table{"From a prompt to its first token, on an idle server", []string{"Turn", "Stateless proxy", "With the syncs", "Refold on disk", "Refold adds to the syncs (range)"}}

// measureFirstToken times the first and the second turn of conversations, one at a time, with a model that answers at once.
func (s *suite) measureFirstToken() error {
	servers := []*streamServer{plainProxy, syncingProxy, chatOnDisk}
	turns := []string{"The first of a thread", "The next"}
	medians := map[*streamServer][]samples{} // for each turn, from each round
	for server := range interleaved(servers, s.rounds) {
		if medians[server] == nil {
			medians[server] = make([]samples, len(turns))
		}
		err := s.withServer(server, nil, 1, func(p *serverProcess) error {
			waits, err := timeFirstTokens(p, s.streams.firstTokens, len(turns))
			for turn := range waits {
				medians[server][turn] = append(medians[server][turn], waits[turn].median())
			}
			return err
		})
		if err := errors.Join(err, s.stopped()); err != nil {
			return fmt.Errorf("%s: %w", server.name, err)
		}
	}
	for turn, name := range turns {
		plain, synced, refold := medians[plainProxy][turn], medians[syncingProxy][turn], medians[chatOnDisk][turn]
		added := make(samples, len(refold))
		for round := range added {
			added[round] = refold[round] - synced[round]
		}
		s.addRow(firstTokenTable, name, duration(plain.median()), duration(synced.median()), duration(refold.median()),
			fmt.Sprintf("**%.2f ms** (%.2f to %.2f)", added.median()*1e3, slices.Min(added)*1e3, slices.Max(added)*1e3))
	}
	return nil
}

// timeFirstTokens returns, for each turn of a conversation, the seconds that it waited in each of the conversations.
func timeFirstTokens(p *serverProcess, conversations, turns int) ([]samples, error) {
	waits := make([]samples, turns)
	for range conversations {
		c := p.newChatter()
		for i := range waits {
			began := time.Now()
			turn, err := c.turn(1)
			if err != nil {
				return nil, err
			}
			waits[i] = append(waits[i], turn.firstToken.Sub(began).Seconds())
		}
	}
	return waits, nil
}
