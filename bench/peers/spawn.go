package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// measureSpawn compares a whole `refold run` with that of an earlier release. Each has a data directory of its own.
func (s *suite) measureSpawn() error {
	if s.released == "" {
		return nil
	}
	runOf := func(binary, name string) timing {
		return func() (time.Duration, error) {
			return timed(func() error {
				output, err := runCommand(binary, filepath.Join(s.dir, name), "", "run", "hello")
				if err == nil && strings.TrimSpace(output) != "hello" {
					return fmt.Errorf("%s run printed %q", binary, output)
				}
				return err
			})
		}
	}
	const measure = "`refold run`, spawn to exit: this build against the released binary"
	return s.race(measure, 40*s.rounds+1, runOf(string(s.binary), "run-current"), runOf(s.released, "run-released"))
}

// runCommand runs refold with none of the user's settings, so its data is under home. It returns what that printed.
func runCommand(binary, home, stdin string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{"HOME=" + home}
	cmd.Stderr = &stderr
	if stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("refold %s: %w\n%s", args[0], err, &stderr)
	}
	return string(output), nil
}
