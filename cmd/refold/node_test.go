package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// runNodeTests installs the npm packages of a folder in testdata, and runs one of
// its test files against a fresh build of the command, which REFOLD names.
func runNodeTests(t *testing.T, folder, file string) {
	needs(t, "node", "npm")
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join("testdata", folder))); err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "refold")
	run := func(ctx context.Context, in, program string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir = in
		cmd.Env = append(os.Environ(), "REFOLD="+binary)
		return cmd.CombinedOutput()
	}
	install := func() ([]byte, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		return run(ctx, dir, "npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--fetch-retries=1")
	}
	out, err := install()
	if err != nil { // Now and then npm hangs for good while it unpacks.
		out, err = install()
	}
	if err != nil {
		skipOutsideCI(t, "the packages cannot be installed:\n"+string(out))
	}
	if out, err := run(t.Context(), ".", "go", "build", "-o", binary, "."); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if out, err := run(t.Context(), dir, "node", "--test", "--test-timeout=120000", file); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
