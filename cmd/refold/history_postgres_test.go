package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/postgres/pgtest"
)

func TestASessionOnPostgreSQLIsPrunedAndCopied(t *testing.T) {
	home, url := t.TempDir(), pgtest.Start(t).URL()
	run := func(stdin string, args ...string) string {
		t.Helper()
		cmd, notes := refold(t, home, append(args, "--store", url)...), &strings.Builder{}
		cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), notes
		output, err := cmd.Output()
		if err != nil {
			t.Fatalf("refold %v: %v\n%s", args, err, notes)
		}
		return string(output)
	}
	var started runResult
	must(0, json.Unmarshal([]byte(run("my word is hunter22", "run", "--json")), &started))
	id := started.Session.String()
	run("second", "run", "--session", id)
	if report := run("", "prune", id, "--keep-turns=1", "--yes"); !strings.Contains(report, "context still needs") {
		t.Errorf("before a compaction, a prune printed %s", report)
	}
	run("", "compact", id)
	run("", "prune", id, "--keep-turns=1", "--yes")
	run("", "fork", id)
	if report := run("", "repair", id); !strings.Contains(report, "no event was lost") {
		t.Errorf("the repair printed %s", report)
	}
	export := run("", "export", id)
	run("", "rm", id, "--yes")
	run(export, "import", "-")
	if served := export + run("", "ls") + run("", "events", id); strings.Contains(served, "hunter22") || !strings.Contains(served, "second") {
		t.Errorf("it serves\n%s", served)
	}
	if verified := run("", "verify"); strings.Count(verified, "ok,") != 3 {
		t.Errorf("verify printed %s", verified)
	}
}
