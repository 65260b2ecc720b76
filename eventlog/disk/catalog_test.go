package disk_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// catalogProcess is one process's store. Each commit holds its own listing, so describing a log is reading its last commit.
type catalogProcess struct {
	*testing.T
	*disk.Store
	files     *catalogFS
	described atomic.Int64
}

// catalogFS counts the catalog's writes and syncs. Nothing here loses power, so it skips the syncs.
type catalogFS struct {
	disk.OS
	writes, syncs atomic.Int64
	broken        atomic.Bool
}

func (f *catalogFS) WriteAt(path string, offset int64, data []byte) error {
	if strings.Contains(path, "/catalog") {
		f.writes.Add(1)
		if f.broken.Load() {
			return os.ErrPermission
		}
	}
	return f.OS.WriteAt(path, offset, data)
}

func (f *catalogFS) Sync(path string) error {
	if strings.Contains(path, "/catalog") {
		f.syncs.Add(1)
	}
	return nil
}

func newCatalogProcess(t *testing.T, dir string) *catalogProcess {
	p := &catalogProcess{T: t, files: &catalogFS{}}
	var err error
	p.Store, err = disk.New(dir, disk.Options{FS: p.files})
	p.ok(err)
	return p
}

func (p *catalogProcess) another() *catalogProcess { return newCatalogProcess(p.T, p.Dir()) }

func (p *catalogProcess) ok(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func numberedSession(n int) event.ID { return event.Derive(event.ID{}, fmt.Sprint(n)) }

func (p *catalogProcess) folderOf(n int) string {
	return filepath.Join(p.Dir(), "sessions", numberedSession(n).String())
}

func (p *catalogProcess) rowsPath() string { return filepath.Join(p.Dir(), "catalog", "rows") }

func (p *catalogProcess) rows() []byte {
	data, err := os.ReadFile(p.rowsPath())
	p.ok(err)
	return data
}

func listedCommit(n int, first event.Seq, listing eventlog.Listing) eventlog.Commit {
	listing.Session = numberedSession(n)
	payload, _ := json.Marshal(listing)
	return eventlog.Commit{First: first, Count: 1, Payload: payload, Listing: &listing}
}

func (p *catalogProcess) create(n int, listing eventlog.Listing) eventlog.Log {
	log, err := p.Create(p.Context(), numberedSession(n), func(yield func(eventlog.Commit, error) bool) { yield(listedCommit(n, 1, listing), nil) })
	p.ok(err)
	p.Cleanup(func() { _ = log.Close() })
	return log
}

// store makes closed sessions, each updated at the time of its number.
func (p *catalogProcess) store(numbers ...int) {
	for _, n := range numbers {
		p.ok(p.create(n, eventlog.Listing{Updated: event.Time(n)}).Close())
	}
}

func (p *catalogProcess) change(n int, listing eventlog.Listing) {
	log, err := p.Open(p.Context(), numberedSession(n))
	p.ok(err)
	p.ok(log.Append(p.Context(), listedCommit(n, log.Head()+1, listing)))
	p.ok(log.Close())
}

func (p *catalogProcess) describe(ctx context.Context, session event.ID) (listing eventlog.Listing, err error) {
	p.described.Add(1)
	log, err := p.Read(ctx, session)
	if err != nil {
		return listing, err
	}
	for commit, err := range log.Backward(ctx, log.Head()) {
		if err == nil {
			err = json.Unmarshal(commit.Payload, &listing)
		}
		return listing, err
	}
	return listing, nil
}

func (p *catalogProcess) find(query eventlog.Query, limit int) (rows []eventlog.Listing) {
	p.Helper()
	for row, err := range p.Find(p.Context(), query, p.describe) {
		p.ok(err)
		rows = append(rows, row)
		if len(rows) == limit {
			break
		}
	}
	return rows
}

func (p *catalogProcess) want(query eventlog.Query, numbers ...int) {
	p.Helper()
	rows := p.find(query, 0)
	if !slices.EqualFunc(rows, numbers, func(row eventlog.Listing, n int) bool { return row.Session == numberedSession(n) }) {
		p.Fatalf("for %+v got %+v, want sessions %v", query, rows, numbers)
	}
}

func (p *catalogProcess) wantDescribed(n int64) {
	p.Helper()
	if got := p.described.Swap(0); got != n {
		p.Fatalf("%d logs were read, want %d", got, n)
	}
}

func TestCatalogAnswersWithoutReadingClosedLogs(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	north, pool := []eventlog.Digest{eventlog.LabelDigest("tenant", "north")}, eventlog.PoolDigest("support")
	p.store(1, 2, 3, 4)
	reader := p.another()
	reader.want(eventlog.Query{}, 4, 3, 2, 1)
	p.change(1, eventlog.Listing{Updated: 9, Labels: north, Pool: pool, Unfinished: true, Waiting: 9})
	p.change(2, eventlog.Listing{Updated: 8, Labels: north, Parent: numberedSession(1), Pool: pool, Unfinished: true, Due: 1})
	for _, reader := range []*catalogProcess{reader, p.another()} {
		reader.want(eventlog.Query{}, 1, 2, 4, 3)
		reader.want(eventlog.Query{Labels: north, Unfinished: true}, 1, 2)
		reader.want(eventlog.Query{Waiting: true}, 1)
		reader.want(eventlog.Query{Parent: numberedSession(1), Exhaustive: true}, 2)
		reader.want(eventlog.Query{Pool: pool, DueBy: 1, Unleased: true}, 2)
		reader.want(eventlog.Query{Pool: eventlog.PoolDigest("other")})
		reader.wantDescribed(0)
		reader.ok(reader.MendCatalog(t.Context(), reader.describe))
		if reader.files.writes.Load() > 0 {
			t.Error("a reader wrote to the catalog")
		}
	}
}

func TestCatalogPagesThroughTiesAndOpenSessions(t *testing.T) {
	const sessions = 400
	p, rng := newCatalogProcess(t, t.TempDir()), rand.New(rand.NewPCG(1, 1))
	var want []eventlog.Position
	for n := range sessions {
		updated := event.Time(1 + rng.IntN(20))
		log := p.create(n, eventlog.Listing{Updated: updated})
		if n%8 == 0 {
			updated += event.Time(rng.IntN(9))
			p.ok(log.Append(t.Context(), listedCommit(n, 2, eventlog.Listing{Updated: updated})))
		} else {
			p.ok(log.Close())
		}
		want = append(want, eventlog.Position{Updated: updated, Session: numberedSession(n)})
	}
	slices.SortFunc(want, eventlog.Position.Compare)
	for _, limit := range []int{7, 150, sessions + 1} {
		reader := p.another()
		var got []eventlog.Position
		for query, more := (eventlog.Query{}), true; more; {
			page := reader.find(query, limit)
			for _, row := range page {
				query.After = row.Position()
				got = append(got, query.After)
			}
			more = len(page) == limit
		}
		if !slices.Equal(got, want) {
			t.Errorf("pages of %d gave %d sessions, or the wrong order", limit, len(got))
		}
	}
}

func TestCatalogCostsABusySessionFewWritesAndOneSyncALease(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	p.store(1)
	p.change(1, eventlog.Listing{Updated: 1})
	p.files.writes.Store(0)
	p.files.syncs.Store(0)
	log, err := p.Open(t.Context(), numberedSession(1))
	p.ok(err)
	for i := range 300 {
		p.ok(log.Append(t.Context(), listedCommit(1, log.Head()+1, eventlog.Listing{Updated: event.Time(10 * i), Unfinished: i%2 == 0})))
	}
	p.ok(log.Close())
	if writes, syncs := p.files.writes.Load(), p.files.syncs.Load(); writes > 12 || syncs != 1 {
		t.Errorf("150 turns in three seconds cost %d writes and %d syncs", writes, syncs)
	}
}

func TestCatalogShowsWorkOnceItsLeaseEnds(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	p.store(1)
	poller, work := p.another(), eventlog.Query{DueBy: 1, Unleased: true}
	poller.want(work)
	log := p.create(2, eventlog.Listing{Updated: 2})
	p.ok(log.Append(t.Context(), listedCommit(2, 2, eventlog.Listing{Updated: 2, Due: 1})))
	poller.want(work)
	p.want(work)
	poller.wantDescribed(0)
	p.files.broken.Store(true) // The writer leaves no last row, as if it were killed.
	p.ok(log.Close())
	poller.want(work, 2)
	poller.want(work, 2)
	poller.wantDescribed(1)
}

func TestCatalogFollowsFoldersThatOthersChange(t *testing.T) {
	elsewhere := newCatalogProcess(t, t.TempDir())
	elsewhere.store(1, 5)
	elsewhere.change(1, eventlog.Listing{Updated: 7, Waiting: 7})
	changes := map[string]struct {
		change    func(p *catalogProcess)
		want      []int
		described int64
	}{
		"copied in": {func(p *catalogProcess) { p.ok(os.CopyFS(p.folderOf(5), os.DirFS(elsewhere.folderOf(5)))) }, []int{5, 3, 2, 1}, 1},
		"removed":   {func(p *catalogProcess) { p.ok(os.RemoveAll(p.folderOf(2))) }, []int{3, 1}, 0},
		"replaced": {func(p *catalogProcess) {
			p.ok(os.RemoveAll(p.folderOf(1)))
			p.ok(os.CopyFS(p.folderOf(1), os.DirFS(elsewhere.folderOf(1))))
		}, []int{1, 3, 2}, 1},
		"catalog removed": {func(p *catalogProcess) { p.ok(os.RemoveAll(filepath.Dir(p.rowsPath()))) }, []int{3, 2, 1}, 3},
		"catalog cut":     {func(p *catalogProcess) { p.ok(os.Truncate(p.rowsPath(), 64+2*104)) }, []int{3, 2, 1}, 2},
		"header garbled":  {func(p *catalogProcess) { p.ok(p.files.OS.WriteAt(p.rowsPath(), 9, []byte("x"))) }, []int{3, 2, 1}, 3},
	}
	for name, c := range changes {
		for _, writerComesBetween := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/", writerComesBetween), func(t *testing.T) {
				p := newCatalogProcess(t, t.TempDir())
				p.store(1, 2, 3)
				running := p.another()
				running.want(eventlog.Query{}, 3, 2, 1)
				c.change(p)
				if writerComesBetween {
					p.store(9)
					p.ok(p.Delete(t.Context(), numberedSession(9)))
				}
				for _, reader := range []*catalogProcess{running, p.another()} {
					reader.want(eventlog.Query{}, c.want...)
					reader.want(eventlog.Query{}, c.want...)
					if got := reader.described.Load(); got > c.described {
						t.Errorf("%d logs were read", got)
					}
				}
				p.ok(p.MendCatalog(t.Context(), p.describe))
				mended := p.another()
				mended.want(eventlog.Query{}, c.want...)
				mended.wantDescribed(0)
				if name == "removed" && holdsSession(p.rows(), 2) {
					t.Error("the catalog still names the removed session")
				}
			})
		}
	}
}

func holdsSession(data []byte, n int) bool {
	session := numberedSession(n)
	return bytes.Contains(data, session[:])
}

func TestCatalogThatIsStaleOrDamagedHidesNoWork(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	p.store(1, 2)
	old := p.rows()
	p.change(1, eventlog.Listing{Updated: 3, Due: 1})
	current := p.rows()

	p.ok(os.WriteFile(p.rowsPath(), old, 0o600))
	p.another().want(eventlog.Query{DueBy: 1}, 1)
	p.another().want(eventlog.Query{Exhaustive: true}, 1, 2)

	for at := 0; at < len(current); at += 5 {
		damaged := slices.Clone(current)
		damaged[at] ^= 0x41
		p.ok(os.WriteFile(p.rowsPath(), damaged, 0o600))
		p.another().want(eventlog.Query{}, 1, 2)
	}
}

func TestPollsForWorkComeToEveryFolderOfALargeStore(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	for n := range 300 {
		p.store(n + 1)
	}
	old := p.rows()
	p.change(1, eventlog.Listing{Updated: 400, Due: 1})
	p.ok(os.WriteFile(p.rowsPath(), old, 0o600))
	poller := p.another()
	poller.want(eventlog.Query{DueBy: 1})
	poller.want(eventlog.Query{DueBy: 1}, 1)
	poller.wantDescribed(1)
}

func TestCatalogReadsADamagedLogOnceAndRemembersItsLabels(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	north := []eventlog.Digest{eventlog.LabelDigest("tenant", "north")}
	p.ok(p.create(1, eventlog.Listing{Updated: 1, Labels: north}).Close())
	p.store(2)
	p.ok(os.RemoveAll(filepath.Join(p.folderOf(1), "wal")))
	p.ok(os.Mkdir(p.folderOf(3), 0o700))
	// A folder that has only just changed is checked again at each query.
	p.ok(os.Chtimes(filepath.Dir(p.folderOf(3)), time.Time{}, time.Now().Add(-time.Hour)))
	reader := p.another()
	reader.want(eventlog.Query{}, 2, 1, 3)
	reader.want(eventlog.Query{Labels: north}, 1)
	reader.want(eventlog.Query{Labels: north, Exhaustive: true}, 1, 3)
	reader.want(eventlog.Query{DueBy: 1})
	reader.wantDescribed(2)
}

func TestCatalogKeepsNothingOfADeletedSessionAndStaysSmall(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	label := eventlog.LabelDigest("customer", "1042")
	p.store(1)
	onlooker := p.another()
	log := p.create(2, eventlog.Listing{Updated: 2, Labels: slices.Repeat([]eventlog.Digest{label}, 16)})
	onlooker.want(eventlog.Query{}, 2, 1)
	for i := range 1000 {
		listing := eventlog.Listing{Updated: event.Time(5000 * (i + 1)), Labels: slices.Repeat([]eventlog.Digest{label}, 16)}
		p.ok(log.Append(t.Context(), listedCommit(2, log.Head()+1, listing)))
	}
	p.ok(log.Close())
	if size := len(p.rows()); size > 140<<10 {
		t.Errorf("the catalog of two sessions has %d bytes", size)
	}
	onlooker.want(eventlog.Query{}, 2, 1)
	p.ok(os.WriteFile(p.rowsPath()+".new", p.rows(), 0o600)) // as a compaction that was killed leaves it
	p.ok(p.another().Delete(t.Context(), numberedSession(2)))
	files, err := os.ReadDir(filepath.Dir(p.rowsPath()))
	p.ok(err)
	if len(files) != 1 || holdsSession(p.rows(), 2) || bytes.Contains(p.rows(), label[:]) {
		t.Errorf("something of the session is left in %v", files)
	}
	onlooker.want(eventlog.Query{}, 1)
	onlooker.wantDescribed(1) // while it was open
}

func TestCommitsGoOnWhenTheCatalogCannotBeWritten(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	p.store(1, 2)
	onlooker := p.another()
	onlooker.want(eventlog.Query{Waiting: true})
	p.files.broken.Store(true)
	p.change(1, eventlog.Listing{Updated: 5, Waiting: 5})
	p.store(3)
	onlooker.want(eventlog.Query{Waiting: true}, 1)
	p.another().want(eventlog.Query{}, 1, 3, 2)

	// The onlooker has now read every log, and never sees the file that the next writer makes and removes.
	p.ok(os.RemoveAll(filepath.Dir(p.rowsPath())))
	for _, dir := range []string{p.Dir(), filepath.Dir(p.folderOf(1))} {
		p.ok(os.Chtimes(dir, time.Time{}, time.Now().Add(-time.Hour)))
	}
	onlooker.want(eventlog.Query{Waiting: true}, 1)
	p.change(2, eventlog.Listing{Updated: 6, Waiting: 6})
	p.ok(os.RemoveAll(filepath.Dir(p.rowsPath())))
	onlooker.want(eventlog.Query{Waiting: true}, 2, 1)
}

func TestCatalogIsSharedByProcessesThatWriteAtOnce(t *testing.T) {
	const processes, each = 4, 25
	first := newCatalogProcess(t, t.TempDir())
	var wg sync.WaitGroup
	for i := range processes {
		p := first.another()
		wg.Go(func() {
			for n := 1 + i*each; n <= (i+1)*each; n++ {
				p.store(n)
				p.change(n, eventlog.Listing{Updated: event.Time(n), Unfinished: true})
				if !slices.ContainsFunc(p.find(eventlog.Query{Unfinished: true}, 0), func(row eventlog.Listing) bool { return row.Session == numberedSession(n) }) {
					t.Errorf("session %d is missing", n)
				}
				if n%2 == 0 {
					p.ok(p.Delete(t.Context(), numberedSession(n)))
				}
			}
		})
	}
	wg.Wait()
	var want []int
	for n := processes*each - 1; n > 0; n -= 2 {
		want = append(want, n)
		if holdsSession(first.rows(), n+1) {
			t.Errorf("the catalog still names session %d", n+1)
		}
	}
	first.want(eventlog.Query{Unfinished: true}, want...)
	first.wantDescribed(0)
}

func TestCatalogThatLostAnOpenSessionsRowsHidesNoWork(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	pool := eventlog.PoolDigest("support")
	log := p.create(1, eventlog.Listing{Updated: 1})
	p.store(2)
	beforeTheWork := p.rows()
	p.ok(log.Append(t.Context(), listedCommit(1, 2, eventlog.Listing{Updated: 9000, Pool: pool, Due: 1})))
	p.ok(log.Close())
	p.ok(os.WriteFile(p.rowsPath(), beforeTheWork, 0o600)) // as a power cut can leave it

	p.another().want(eventlog.Query{Pool: pool, DueBy: 1, Unleased: true}, 1)
	p.another().want(eventlog.Query{Exhaustive: true}, 1, 2)
}
