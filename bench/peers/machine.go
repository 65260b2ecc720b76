package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// fileSystem names the type of file system that dir is on.
func fileSystem(dir string) (string, error) {
	out, err := exec.Command("df", "--output=fstype", dir).Output()
	if err != nil {
		return "", fmt.Errorf("df %s: %w", dir, err)
	}
	_, kind, _ := strings.Cut(string(out), "\n")
	return strings.TrimSpace(kind), nil
}

// describeMachine says what the figures depend on.
func describeMachine(fileSystem string) string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		cpu = string(model[1])
	}
	version, _, _ := sqlite3.Version()
	return fmt.Sprintf("%s, %d cores, %s, %s, %s, SQLite %s", cpu, runtime.NumCPU(), runtime.GOOS, fileSystem, runtime.Version(), version)
}
