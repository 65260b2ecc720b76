package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// catalogRun is one seeded run of writers whose every commit holds its own
// listing, so that the logs say exactly what the catalog must answer.
type catalogRun struct {
	*testing.T
	rng    *rand.Rand
	medium *medium
	now    event.Time

	fs     *faultyFS
	writer *disk.Store
	logs   map[event.ID]eventlog.Log
}

var (
	catalogLabels = []eventlog.Digest{eventlog.LabelDigest("k", "a"), eventlog.LabelDigest("k", "b")}
	catalogNames  = []eventlog.Digest{{}, eventlog.NameDigest("a"), eventlog.NameDigest("b")}
	catalogPools  = []eventlog.Digest{{}, eventlog.PoolDigest("a"), eventlog.PoolDigest("b")}
)

func TestTheCatalogAgreesWithTheLogsAfterAnyFault(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 1))
			r := &catalogRun{T: t, rng: rng, medium: newMedium(t.TempDir(), rng), now: 1000}
			onlooker := r.newStore(disk.OS{})
			for range 8 {
				what := []fault{kill, powerCut, ioError}[rng.IntN(3)]
				r.writeUntil(what)
				if what == powerCut {
					r.ok(r.medium.powerCut())
					onlooker = r.newStore(disk.OS{})
				}
				r.compare(onlooker, what)
				r.compare(r.newStore(disk.OS{}), what)
				if what == ioError {
					// What a failed fsync left readable is no promise, so no later power cut may take it.
					return
				}
			}
		})
	}
}

func (r *catalogRun) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *catalogRun) newStore(fs disk.FS) *disk.Store {
	store, err := disk.New(r.medium.path+"/data", disk.Options{FS: fs, SerialSyncs: true})
	r.ok(err)
	return store
}

// writeUntil runs one process until a fault ends it.
func (r *catalogRun) writeUntil(what fault) {
	r.fs = &faultyFS{medium: r.medium}
	r.writer, r.logs = r.newStore(r.fs), map[event.ID]eventlog.Log{}
	r.fs.arm(what, r.rng.IntN(120), 0)
	for step := 0; step < 60 && r.fs.causeOfDeath() == noFault; step++ {
		r.step(event.ID{0: 1, 15: byte(r.rng.IntN(5))})
	}
	r.fs.die(kill)
	for _, log := range r.logs {
		_ = log.Close()
	}
}

// step does one thing to a session. It ignores failures, as the logs are the judge of what happened.
func (r *catalogRun) step(session event.ID) {
	ctx, log, choice := r.Context(), r.logs[session], r.rng.IntN(10)
	var err error
	switch {
	case log == nil && choice == 0:
		_ = r.writer.Delete(ctx, session)
	case choice == 3 && r.rng.IntN(4) == 0:
		if err := r.writer.Fence(ctx, session); err == nil {
			_ = r.writer.Purge(ctx, session)
		}
	case log == nil && choice == 1:
		for _, err := range r.writer.Find(ctx, eventlog.Query{Exhaustive: true}, describeFrom(r.writer)) {
			if err != nil {
				break
			}
		}
		_ = r.writer.MendCatalog(ctx, describeFrom(r.writer))
	case log == nil:
		log, err = r.writer.Open(ctx, session)
		if err != nil {
			first := r.commit(eventlog.Listing{Session: session}, 1)
			log, err = r.writer.Create(ctx, session, func(yield func(eventlog.Commit, error) bool) { yield(first, nil) })
		}
		if err == nil {
			r.logs[session] = log
		}
	case choice < 2:
		_ = log.Close()
		delete(r.logs, session)
	case choice == 2:
		_ = log.Abilities().Rester.Rest()
	default:
		if last, err := lastListing(ctx, log); err == nil {
			_ = log.Append(ctx, r.commit(last, log.Head()+1))
		}
	}
}

// commit returns a commit that changes a listing at random.
func (r *catalogRun) commit(listing eventlog.Listing, first event.Seq) eventlog.Commit {
	r.now += event.Time([]int{0, 1, 7, 3000}[r.rng.IntN(4)])
	listing.Updated, listing.Waiting = r.now, 0
	listing.Unfinished = r.rng.IntN(2) == 0
	if r.rng.IntN(4) == 0 {
		listing.Waiting = r.now
	}
	if r.rng.IntN(4) == 0 {
		listing.Pool = catalogPools[r.rng.IntN(len(catalogPools))]
	}
	listing.Marks = eventlog.Marks(r.rng.IntN(8))
	listing.Due = []event.Time{0, r.now, r.now + 5000}[r.rng.IntN(3)]
	if r.rng.IntN(6) == 0 {
		listing.Name = catalogNames[r.rng.IntN(len(catalogNames))]
	}
	if r.rng.IntN(6) == 0 {
		listing.Labels = catalogLabels[:min(len(listing.Labels)+1, len(catalogLabels))]
	}
	payload, err := json.Marshal(listing)
	r.ok(err)
	return eventlog.Commit{First: first, Count: 1, Payload: payload, Listing: &listing}
}

func lastListing(ctx context.Context, log eventlog.Reader) (listing eventlog.Listing, err error) {
	for commit, err := range log.Backward(ctx, log.Head()) {
		if err == nil {
			err = json.Unmarshal(commit.Payload, &listing)
		}
		return listing, err
	}
	return listing, nil
}

func describeFrom(store *disk.Store) eventlog.Describer {
	return func(ctx context.Context, session event.ID) (eventlog.Listing, error) {
		log, err := store.Read(ctx, session)
		if err != nil {
			return eventlog.Listing{}, err
		}
		return lastListing(ctx, log)
	}
}

// compare holds a store's answers to what the logs say.
func (r *catalogRun) compare(store *disk.Store, after fault) {
	ctx := r.Context()
	// Reading syncs a log, and the medium must know, or a later cut would take what was read.
	describe := describeFrom(r.newStore(&faultyFS{medium: r.medium}))
	sessions, err := store.List(ctx)
	r.ok(err)
	var all []eventlog.Listing
	for _, session := range sessions {
		listing, err := describe(ctx, session)
		r.ok(err)
		all = append(all, listing)
	}
	slices.SortFunc(all, func(a, b eventlog.Listing) int { return a.Position().Compare(b.Position()) })
	queries := []eventlog.Query{
		{Unfinished: true}, {Waiting: true}, {DueBy: r.now, Unleased: true, Pool: catalogPools[1]},
		{DueBy: r.now, Unleased: true}, {DueBy: r.now + 5000}, {Marks: eventlog.MarkFailed | eventlog.MarkUnknown},
		{Name: catalogNames[1], Exhaustive: true}, {ShortID: "0003"},
		{Exhaustive: true}, {Labels: catalogLabels[:1], Exhaustive: true},
	}
	r.rng.Shuffle(len(queries), func(i, j int) { queries[i], queries[j] = queries[j], queries[i] })
	// Once a process has read the logs that a power cut left open, their order is exact too.
	for _, query := range append(queries, eventlog.Query{}, eventlog.Query{Labels: catalogLabels}) {
		var got []eventlog.Listing
		for listing, err := range store.Find(ctx, query, describe) {
			r.ok(err)
			got = append(got, listing)
		}
		want := slices.DeleteFunc(slices.Clone(all), func(listing eventlog.Listing) bool { return !query.Matches(&listing) })
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			r.Fatalf("after %s, for %+v (-want +got):\n%s", after, query, diff)
		}
		if count, err := store.Count(ctx, query, describe); count != len(want) || err != nil {
			r.Fatalf("after %s, counted %d (%v) for %+v, want %d", after, count, err, query, len(want))
		}
	}
}
