package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

func TestTheOfficialSDKDrivesTheBuiltBinary(t *testing.T) {
	needs(t, "node", "npm")
	t.Parallel()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/sdk")); err != nil {
		t.Fatal(err)
	}
	binary := filepath.Join(dir, "refold")
	run := func(in, program string, args ...string) (string, bool) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = in, append(os.Environ(), "REFOLD="+binary)
		out, err := cmd.CombinedOutput()
		return string(out), err == nil
	}
	if out, ok := run(dir, "npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--fetch-retries=1"); !ok {
		skipOutsideCI(t, "the SDK cannot be installed:\n"+out)
	}
	if out, ok := run(".", "go", "build", "-o", binary, "."); !ok {
		t.Fatal(out)
	}
	if out, ok := run(dir, "node", "--test", "--test-timeout=120000", "sdk.test.mjs"); !ok {
		t.Error(out)
	}
}
