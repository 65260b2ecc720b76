package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// deployingBlock returns the one block of the page on deploying that is in a language.
func deployingBlock(t *testing.T, language string) string {
	blocks := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile("../../docs/deploying.md"))), -1)
	if len(blocks) != 1 {
		t.Fatalf("the page has %d blocks of %s", len(blocks), language)
	}
	return blocks[0][1]
}

func TestSystemdAcceptsTheDocumentedUnit(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd is not installed")
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "refold.service")
	unit := strings.Replace(deployingBlock(t, "ini"), "/usr/local/bin/refold", must(exec.LookPath("refold")), 1)
	must(0, os.WriteFile(path, []byte(unit), 0o644))
	// An unknown key is only a warning, so the output counts too.
	output, err := exec.CommandContext(t.Context(), "systemd-analyze", "verify", path).CombinedOutput()
	if err != nil || strings.Contains(string(output), "refold.service") {
		t.Errorf("%v: %s", err, output)
	}
}

func TestTheDocumentedCommandLinesParse(t *testing.T) {
	config := filepath.Join(t.TempDir(), "config.toml")
	must(0, os.WriteFile(config, nil, 0o600))
	t.Setenv("REFOLD_CONFIG_FILE", config)
	toWords := strings.NewReplacer(`"`, "", ",", "", "\\\n", "", "/etc/refold/config.toml", config)
	for language, pattern := range map[string]string{"ini": `ExecStart=\S+ (.*\\\n.*)`, "dockerfile": `CMD \[(.*)\]`, "yaml": `args: \[(.*)\]`} {
		line := regexp.MustCompile(pattern).FindStringSubmatch(deployingBlock(t, language))[1]
		if _, err := parserFor(new(cli)).Parse(strings.Fields(toWords.Replace(line))); err != nil {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestTheDocumentedBackupHoldsEverySession(t *testing.T) {
	needs(t, "tar")
	t.Parallel()
	s := newService(t, []string{"--data-dir", "data"}, callWrite)
	s.send("go")
	s.pending("approval")
	s.stop()
	backup := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(deployingBlock(t, "sh"), "/var/lib/refold", "data"))
	backup.Dir, backup.Env = s.home, refold(t, s.home).Env
	if output, err := backup.CombinedOutput(); err != nil || !strings.Contains(string(output), s.id) {
		t.Fatalf("%v: %s", err, output)
	}
	expectExit(t, s.home, 0, "waiting: approval", "ls", "--data-dir", "restored")
}
