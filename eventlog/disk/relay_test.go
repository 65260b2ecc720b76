//go:build unix

package disk_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"go.uber.org/goleak"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

func exclaim(_ context.Context, request []byte) []byte { return append(request, '!') }

func (b *bench) sockets() []string {
	paths, err := filepath.Glob(filepath.Join(b.store.Dir(), "relay", "*"))
	b.ok(err)
	return paths
}

func (b *bench) another() *disk.Store {
	store, err := disk.New(b.store.Dir(), disk.Options{})
	b.ok(err)
	return store
}

func (b *bench) wantAnswer() {
	b.Helper()
	if answer, err := b.another().Ask(b.Context(), b.id, []byte("hello")); string(answer) != "hello!" || err != nil {
		b.Fatalf("got %q and %v", answer, err)
	}
}

func (b *bench) wantNoAnswer() {
	b.Helper()
	if answer, err := b.another().Ask(b.Context(), b.id, []byte("hello")); !errors.Is(err, eventlog.ErrNotAnswered) {
		b.Fatalf("got %q and %v, want no answer", answer, err)
	}
}

func (b *bench) openDescriptors() int {
	entries, err := os.ReadDir("/dev/fd")
	b.ok(err)
	return len(entries)
}

const holderVariable = "REFOLD_TEST_HOLD_IN"

// TestMain lets the test binary be another process, which answers for a session until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv(holderVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	store, err := disk.New(dir, disk.Options{})
	if err != nil {
		panic(err)
	}
	log, err := store.Open(context.Background(), event.ID{1})
	if err != nil {
		panic(err)
	}
	log.Abilities().Answerer.HandleRequests(exclaim)
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func (b *bench) startHolder() *exec.Cmd {
	cmd := exec.CommandContext(b.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), holderVariable+"="+b.store.Dir()), os.Stderr
	_, err := cmd.StdinPipe()
	b.ok(err)
	out, err := cmd.StdoutPipe()
	b.ok(err)
	b.ok(cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	b.ok(err)
	return cmd
}

func TestAHolderThatIsStoppedOrKilledHangsNobodyAndLeavesNothing(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(1).Close())
	holder := b.startHolder()
	b.wantAnswer()

	b.ok(holder.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(holder.Process.Pid, nil, syscall.WUNTRACED, nil)
	b.ok(err)
	for _, size := range []int{1, 8 << 20} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if _, err := b.store.Ask(ctx, b.id, make([]byte, size)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a request of %d bytes to a stopped holder got %v", size, err)
		}
	}
	neighbour, err := b.store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	neighbour.Abilities().Answerer.HandleRequests(exclaim)
	b.ok(neighbour.Close())
	b.ok(holder.Process.Signal(syscall.SIGCONT))
	b.wantAnswer()

	b.ok(holder.Process.Kill())
	_ = holder.Wait()
	b.wantNoAnswer()
	log, err := b.store.Open(t.Context(), b.id)
	b.ok(err)
	log.Abilities().Answerer.HandleRequests(exclaim)
	b.wantAnswer()
	b.ok(log.Close())
	if left := b.sockets(); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestAHolderThatOnlyLocksTheFolderAnswersNothing(t *testing.T) {
	b := newBench(t, disk.Options{})
	b.ok(b.create(1).Close())
	lease := flock.New(b.path(""), flock.SetFlag(os.O_RDONLY)) // as Refold 0.2.0 takes it
	b.ok(lease.Lock())
	defer lease.Close()
	b.wantNoAnswer()
	if standings, err := b.store.Survey(t.Context(), []event.ID{b.id}); err != nil || standings[0].Writer == "" {
		t.Errorf("the survey gave %+v and %v", standings, err)
	}
}

func TestTheSocketIsPrivateAndLastsOnlyWhileLogsAreAnswered(t *testing.T) {
	store, err := disk.New(filepath.Join(t.TempDir(), strings.Repeat("long", 60)), disk.Options{})
	b := &bench{t, store, event.ID{1}}
	b.ok(err)
	before := b.openDescriptors()
	defer func(earlier goleak.Option) {
		goleak.VerifyNone(t, earlier)
		if after := b.openDescriptors(); after > before {
			t.Errorf("%d descriptors were open, and %d are", before, after)
		}
	}(goleak.IgnoreCurrent())
	first := b.create(1)
	second, err := store.Create(t.Context(), event.ID{2}, oneCommit)
	b.ok(err)
	b.wantNoAnswer()
	if made := b.sockets(); len(made) > 0 {
		t.Fatalf("logs that answer nothing made %v", made)
	}
	first.Abilities().Answerer.HandleRequests(exclaim)
	second.Abilities().Answerer.HandleRequests(exclaim)
	b.ok(second.Close())
	b.wantAnswer()
	sockets := b.sockets()
	if len(sockets) != 1 {
		t.Fatalf("the sockets are %v", sockets)
	}
	for path, mode := range map[string]fs.FileMode{sockets[0]: fs.ModeSocket | 0o600, filepath.Dir(sockets[0]): fs.ModeDir | 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode() != mode {
			t.Errorf("%s is %+v (%v), want the mode %v", path, info, err, mode)
		}
	}
	b.ok(first.Close())
	if left := b.sockets(); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestAHandlerThatClosesTheLastLogIsStillHeard(t *testing.T) {
	b := newBench(t, disk.Options{})
	log := b.create(1)
	log.Abilities().Answerer.HandleRequests(func(ctx context.Context, request []byte) []byte {
		if err := log.Close(); err != nil {
			return nil
		}
		return exclaim(ctx, request)
	})
	b.wantAnswer()
	b.wantNoAnswer()
}

func TestASocketThatWasRemovedIsMadeAgain(t *testing.T) {
	t.Parallel()
	b := newBench(t, disk.Options{})
	log := b.create(1)
	defer log.Close()
	log.Abilities().Answerer.HandleRequests(exclaim)
	b.ok(os.RemoveAll(filepath.Join(b.store.Dir(), "relay")))
	for {
		if _, err := b.store.Ask(t.Context(), b.id, []byte("hello")); !errors.Is(err, eventlog.ErrNotAnswered) {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	b.wantAnswer()
}

func TestTheRelayLetsAFakeClockMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(t, disk.Options{})
		log := b.create(1)
		log.Abilities().Answerer.HandleRequests(exclaim)
		time.Sleep(time.Hour)
		b.wantAnswer()
		b.ok(log.Close())
		b.wantNoAnswer()
	})
}
