package client_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/msp"
	"github.com/refold/refold/host/msp/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The test binary is also the host that the tests spawn.
func TestMain(m *testing.M) {
	switch role, argument, _ := strings.Cut(os.Getenv("CLIENT_TEST_HOST"), " "); role {
	case "":
		os.Exit(m.Run())
	case "greeter": // Of another make: it answers the handshake with the argument.
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Printf(`{"jsonrpc":"2.0","id":1,"result":%s}`+"\n", argument)
		}
	default:
		var store eventlog.Store = ring.New(256 << 10)
		if role == "durable" {
			store = must(disk.New(argument, disk.Options{}))
		}
		fate := host.End
		if role == "continuing" {
			store, fate = must(disk.New(argument, disk.Options{})), host.Continue
		}
		if msp.Serve(context.Background(), newHost(store, fate), os.Stdin, os.Stdout, msp.Options{}) != nil {
			os.Exit(1)
		}
	}
}

func newHost(store eventlog.Store, fate host.Interrupted) *host.Host {
	return must(host.New(host.Config{Store: store, Interrupted: fate, DrainTimeout: -1, NewRunner: host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		if step.Say(step.Input[0].Text); step.Input[0].Text == "hang" {
			<-ctx.Done()
		}
		return host.Reply{}, nil
	}).New}))
}

type spawned struct {
	*client.Client
	cmd       *exec.Cmd
	streaming chan struct{}
}

func spawn(t *testing.T, role string) spawned {
	s := spawned{cmd: exec.CommandContext(t.Context(), os.Args[0]), streaming: make(chan struct{}, 1000)}
	s.cmd.Env = append(os.Environ(), "CLIENT_TEST_HOST="+role, "GORACE=atexit_sleep_ms=0")
	s.Client = must(client.Spawn(t.Context(), s.cmd, client.Options{Name: "test", OnMessage: func(method string, _ json.RawMessage) {
		if method == "item/delta" {
			s.streaming <- struct{}{}
		}
	}}))
	return s
}

func wantDurability(t *testing.T, want client.Durability, results ...string) {
	t.Helper()
	for _, result := range results {
		c := spawn(t, "greeter "+result)
		if err := c.Close(t.Context()); c.Durability() != want || err != nil {
			t.Errorf("%s reads as %d (%v), want %d", result, c.Durability(), err, want)
		}
	}
}

func TestAbsentMeansDurable(t *testing.T) {
	wantDurability(t, client.Durable, `{}`, `{"sessionDurability":"durable"}`)
}

func TestAnUnrecognizedValueIsNotDurable(t *testing.T) {
	wantDurability(t, client.Unrecognized, `{"sessionDurability":"replicated"}`, `{"sessionDurability":"Durable"}`, `{"sessionDurability":""}`, `{"sessionDurability":null}`)
}

func TestDurabilityIsNotACapability(t *testing.T) {
	wantDurability(t, client.Ephemeral, `{"sessionDurability":"ephemeral","grantedCapabilities":["durable"]}`)
	wantDurability(t, client.Durable, `{"grantedCapabilities":["ephemeral"]}`)
}

func TestAnEmptyPathIsNeverHandedOut(t *testing.T) {
	for role, want := range map[string]bool{"ephemeral": false, "durable " + t.TempDir(): true} {
		c, calls := spawn(t, role), 0
		got := must(c.Start(t.Context(), client.NewCommandID())).WithPath(func(path string) {
			calls++
			must(os.Stat(path))
		})
		if err := c.Close(t.Context()); got != want || (calls == 1) != want || err != nil {
			t.Errorf("%s: reported %v after %d calls (%v)", role, got, calls, err)
		}
	}
}

func TestTruncationIsSurfacedAsATypedError(t *testing.T) {
	c := spawn(t, "ephemeral")
	defer c.Close(t.Context())
	s := must(c.Start(t.Context(), client.NewCommandID()))
	for range 30 {
		must(s.Await(t.Context(), must(s.Send(t.Context(), client.NewCommandID(), strings.Repeat("x", 10<<10)))))
	}
	var truncated *client.TruncatedError
	for e, err := range s.View(t.Context(), "") {
		if !errors.As(err, &truncated) {
			t.Fatalf("a transcript silently began with %+v (%v)", e, err)
		}
	}
	kept := 0
	for e, err := range s.View(t.Context(), truncated.Earliest) {
		if kept++; err != nil || e.Cursor <= truncated.Earliest {
			t.Fatalf("got %+v (%v)", e, err)
		}
	}
	if kept == 0 {
		t.Error("nothing follows the earliest cursor")
	}
}

// killMidTurn returns a session whose host was killed while a message was open, and what waiting for its turn gave.
func killMidTurn(t *testing.T, role, commandID string) (*client.Session, *client.HostDiedError) {
	c := spawn(t, role)
	s := must(c.Start(t.Context(), client.NewCommandID()))
	turn := must(s.Send(t.Context(), commandID, "hang"))
	<-c.streaming
	if err := c.cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_, err := s.Await(t.Context(), turn)
	died, ok := errors.AsType[*client.HostDiedError](err)
	if !ok {
		t.Fatalf("waiting gave %v", err)
	}
	return s, died
}

func TestTheDeathOfAHostThatIsNotDurableDiscardsTheSessionAndReplaysNothing(t *testing.T) {
	id := client.NewCommandID()
	s, died := killMidTurn(t, "ephemeral", id)
	if items := s.Items(); died.Replayable || !s.Discarded() || items[0].Status != "completed" || items[1].Status != client.TerminalUnknown {
		t.Errorf("got %+v, discarded %v, and the items %+v", died, s.Discarded(), items)
	}
	if _, err := s.Send(t.Context(), id, "hang"); !errors.Is(err, died) {
		t.Errorf("a replay gave %v", err)
	}
}

func TestTheDeathOfADurableHostIsRepairedByTheNext(t *testing.T) {
	role, id := "durable "+t.TempDir(), client.NewCommandID()
	s, died := killMidTurn(t, role, id)
	if !died.Replayable || s.Discarded() || s.Items()[1].Status != client.InProgress {
		t.Errorf("got %+v, and the items %+v", died, s.Items())
	}
	next := spawn(t, role)
	defer next.Close(t.Context())
	s = must(next.Resume(t.Context(), s.ID()))
	if terminal := must(s.Await(t.Context(), must(s.Send(t.Context(), id, "hang")))); terminal != "failed" || len(s.Items()) != 2 {
		t.Errorf("the retried turn ended %s, with the items %+v", terminal, s.Items())
	}
}

func TestDialAndACleanCloseDiscardsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	ctx, stop := context.WithCancel(t.Context())
	listener, served := must(msp.ListenUnix(ctx, "s")), make(chan error)
	go func() { served <- msp.ServeListener(ctx, newHost(ring.New(1<<20), host.End), listener, msp.Options{}) }()
	c := must(client.Dial(ctx, "s", client.Options{}))
	s := must(c.Start(ctx, client.NewCommandID()))
	_, refusal := s.Send(ctx, "not a UUID", "hello")
	if typed, ok := errors.AsType[*client.Error](refusal); !ok || typed.Data.Kind != "invalidParams" {
		t.Errorf("got %v", refusal)
	}
	err := c.Close(ctx)
	if stop(); errors.Join(err, <-served) != nil || s.Discarded() || !errors.Is(c.Call(t.Context(), "session/list", nil, nil), client.ErrClosed) {
		t.Errorf("closing gave %v", err)
	}
}
