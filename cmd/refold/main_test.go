package main

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// TestMain puts this program on the PATH as refold.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"refold": main}) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// needs skips a test for want of a program, except in CI, which installs them all.
func needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			skipOutsideCI(t, program+" is not installed")
		}
	}
}

func skipOutsideCI(t *testing.T, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// refold returns a command that sees none of the developer's own settings.
func refold(t *testing.T, home string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "refold", args...)
	cmd.Dir, cmd.Env = home, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "GORACE=atexit_sleep_ms=0"}
	return cmd
}

// shortHome is a home whose path leaves room for a socket's.
func shortHome(t *testing.T) string {
	home := must(os.MkdirTemp("", "refold")) //nolint:usetesting // t.TempDir has the test's long name in it.
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	return home
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("REFOLD_DATA_DIR", env.WorkDir+"/data")
			env.Setenv("FIXTURES", must(os.Getwd())+"/testdata")
			env.Setenv("ESC", "\x1b")
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "grab": grab, "damage": damage, "hold": hold},
	})
}

// exits CODE ARGS... runs refold, which must exit with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](ts.Exec("refold", args[1:]...)); ok {
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exited %d, want %s", code, args[0])
	}
}

// grab VAR stdout|stderr sets VAR to the first id there, VAR_HEAD to its start and VAR_TAIL to its end.
func grab(ts *testscript.TestScript, _ bool, args []string) {
	id := regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}`).FindString(ts.ReadFile(args[1]))
	if id == "" {
		ts.Fatalf("%s has no id", args[1])
	}
	ts.Setenv(args[0], id)
	ts.Setenv(args[0]+"_HEAD", strings.ToUpper(id[:8]))
	ts.Setenv(args[0]+"_TAIL", id[28:])
}

// damage SESSION TEXT flips a bit of the first TEXT in the session's log.
func damage(ts *testscript.TestScript, _ bool, args []string) {
	path := ts.MkAbs("data/sessions/" + args[0] + "/wal/00000000000000000001")
	segment := must(os.ReadFile(path))
	segment[bytes.Index(segment, []byte(args[1]))] ^= 1
	ts.Check(os.WriteFile(path, segment, 0o600))
}

// hold SESSION takes its lease, from another process than refold's, until the script ends.
func hold(ts *testscript.TestScript, _ bool, args []string) {
	log := must(must(disk.New(ts.MkAbs("data"), disk.Options{})).Open(context.Background(), must(event.ParseID(args[0]))))
	ts.Defer(func() { _ = log.Close() })
}

// The config file's keys are checked against the settings of serve alone.
func TestServeHasEverySetting(t *testing.T) {
	t.Parallel()
	ofServe := parserFor(new(cli), "serve").Model.Children[0].Flags
	for _, command := range parserFor(new(cli)).Model.Children {
		for _, flag := range command.Flags {
			isSame := func(other *kong.Flag) bool { return other.Name == flag.Name && other.Tag.Has("setting") }
			if flag.Tag.Has("setting") && !slices.ContainsFunc(ofServe, isSame) {
				t.Errorf("serve lacks the setting %s of %s", flag.Name, command.Name)
			}
		}
	}
}
