package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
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
	run := func(in, program string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = in
		cmd.Env = append(os.Environ(), "REFOLD="+binary)
		return cmd.CombinedOutput()
	}
	// Left to itself, npm waits five minutes for a download that has stalled.
	if out, err := run(dir, "npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--fetch-timeout=30000"); err != nil {
		skipOutsideCI(t, "the packages cannot be installed:\n"+string(out))
	}
	if out, err := run(".", "go", "build", "-o", binary, "."); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if out, err := run(dir, "node", "--test", "--test-timeout=120000", file); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
