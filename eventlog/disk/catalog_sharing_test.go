package disk_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// rewriteAsRelease2 leaves a catalog of sessions that have no labels as Refold 0.2.0 would have written it.
func (p *catalogProcess) rewriteAsRelease2() {
	const headerSize, rowSize = 64, 88
	sum := func(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }
	current := p.rows()
	old := slices.Clone(current[:headerSize])
	for rest := current[headerSize:]; len(rest) > 0; rest = rest[rowSize+16*int(rest[5]):] {
		row := slices.Clone(rest[:rowSize])
		row[5] = 0
		binary.BigEndian.PutUint32(row[1:], sum(row[5:]))
		old = append(old, row...)
	}
	clear(old[2:20])
	binary.BigEndian.PutUint64(old[36:], uint64(len(old)))
	binary.BigEndian.PutUint32(old[60:], sum(old[:60]))
	p.ok(os.WriteFile(p.rowsPath(), old, 0o600))
}

func TestRowsOfAnOlderReleaseAppearUnderEveryFilterAndAreMended(t *testing.T) {
	p, name := newCatalogProcess(t, t.TempDir()), eventlog.NameDigest("billing")
	p.store(1, 2, 3, 4)
	p.change(1, eventlog.Listing{Updated: 1, Unfinished: true, Due: 1})
	p.change(2, eventlog.Listing{Updated: 2, Marks: eventlog.MarkFailed})
	p.change(3, eventlog.Listing{Updated: 3, Name: name})
	p.rewriteAsRelease2()
	poller := p.another()
	poller.want(eventlog.Query{DueBy: 5}, 1)
	poller.wantDescribed(1)
	p.another().want(eventlog.Query{Marks: eventlog.MarkFailed}, 2)
	p.another().want(eventlog.Query{Name: name}, 3)

	writer := p.another()
	writer.store(5)
	writer.ok(writer.MendCatalog(t.Context(), writer.describe))
	mended := p.another()
	mended.want(eventlog.Query{Marks: eventlog.MarkFailed}, 2)
	mended.want(eventlog.Query{Name: name}, 3)
	mended.wantDescribed(0)
}

func TestCatalogLooksUpNamesAndShortIDsAsTheyChange(t *testing.T) {
	p, first, second := newCatalogProcess(t, t.TempDir()), eventlog.NameDigest("first"), eventlog.NameDigest("second")
	p.store(1, 2)
	reader := p.another()
	reader.want(eventlog.Query{Name: first})
	p.store(3)
	for _, name := range []eventlog.Digest{first, second, first} {
		p.change(3, eventlog.Listing{Updated: 3, Name: name})
		reader.want(eventlog.Query{Name: name}, 3)
	}
	reader.want(eventlog.Query{Name: second})
	id := numberedSession(3).String()
	for _, short := range []string{id[:3], id[:4], id[:11], id[28:], id} {
		reader.want(eventlog.Query{ShortID: short}, 3)
	}
	reader.want(eventlog.Query{ShortID: id[:4] + "nonsense"})
	reader.wantDescribed(0)
}

// stoppingFS stops its process at the next write to the catalog, which is inside the lock.
type stoppingFS struct {
	catalogFS
	once             sync.Once
	stopped, resumed chan struct{}
}

func (f *stoppingFS) WriteAt(path string, offset int64, data []byte) error {
	if strings.Contains(path, "/catalog") {
		f.once.Do(func() {
			close(f.stopped)
			<-f.resumed
		})
	}
	return f.catalogFS.WriteAt(path, offset, data)
}

func TestAProcessThatIsStoppedInTheCatalogsLockFreezesNobodyAndLosesNoTimer(t *testing.T) {
	t.Parallel()
	p := newCatalogProcess(t, t.TempDir())
	p.store(1, 2, 3)
	fsys := &stoppingFS{stopped: make(chan struct{}), resumed: make(chan struct{})}
	store, err := disk.New(p.Dir(), disk.Options{FS: fsys})
	p.ok(err)
	var stopped sync.WaitGroup
	stopped.Go(func() { (&catalogProcess{T: t, Store: store}).change(1, eventlog.Listing{Updated: 1, Due: 50}) })
	<-fsys.stopped

	onlooker := p.another()
	onlooker.want(eventlog.Query{}, 3, 2, 1)
	p.change(2, eventlog.Listing{Updated: 2, Due: 60})
	p.store(4)
	onlooker.want(eventlog.Query{DueBy: 100}, 2)
	onlooker.wantDescribed(1) // the log that the stopped process has touched

	close(fsys.resumed)
	stopped.Wait()
	for _, reader := range []*catalogProcess{onlooker, p.another()} {
		reader.want(eventlog.Query{DueBy: 100}, 2, 1)
		reader.want(eventlog.Query{}, 4, 3, 2, 1)
	}
}

func TestALargeSurveyShowsEveryChange(t *testing.T) {
	p := newCatalogProcess(t, t.TempDir())
	var sessions []event.ID
	for n := range 40 {
		p.store(n)
		sessions = append(sessions, numberedSession(n))
	}
	follower := p.another()
	survey := func() []eventlog.Standing {
		standings, err := follower.Survey(t.Context(), sessions)
		p.ok(err)
		return standings
	}
	last := survey()
	// wantChanged also holds the survey to one of each session alone, which takes no shortcut.
	wantChanged := func(numbers ...int) {
		t.Helper()
		now := survey()
		for n := range sessions {
			alone, err := follower.Survey(t.Context(), sessions[n:n+1])
			p.ok(err)
			if now[n] != alone[0] || (now[n] != last[n]) != slices.Contains(numbers, n) {
				t.Fatalf("session %d went from %+v to %+v, and alone is at %+v", n, last[n], now[n], alone[0])
			}
		}
		last = now
	}
	wantChanged()
	var logs []eventlog.Log
	for n := range 2 {
		log, err := p.Open(t.Context(), sessions[n])
		p.ok(err)
		logs = append(logs, log)
		for i := range 4 {
			p.ok(log.Append(t.Context(), listedCommit(n, log.Head()+1, eventlog.Listing{Updated: 1})))
			wantChanged(n)
			if i > 0 {
				p.ok(log.Abilities().Rester.Rest())
				wantChanged()
			}
		}
	}
	p.files.broken.Store(true) // The writer leaves no last rows, as if it were killed.
	for _, log := range logs {
		p.ok(log.Close())
	}
	p.files.broken.Store(false)
	wantChanged(0, 1)
	p.ok(p.Fence(t.Context(), sessions[5]))
	wantChanged(5)
	if count, err := follower.Count(t.Context(), eventlog.Query{}, follower.describe); count != 39 || err != nil {
		t.Errorf("counted %d sessions (%v), want 39", count, err)
	}
	p.ok(p.Purge(t.Context(), sessions[5]))
	if bytes.Contains(p.rows(), sessions[5][:]) {
		t.Error("the catalog still names a purged session")
	}
	p.store(5)
	wantChanged(5)
	if syncs := follower.files.syncs.Load() + follower.files.writes.Load(); syncs > 0 {
		t.Errorf("the follower wrote or synced the catalog %d times", syncs)
	}
}
