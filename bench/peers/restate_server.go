package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// restatePackage pins the server's binary, which its makers publish on npm.
//
//go:embed restate/package.json restate/package-lock.json
var restatePackage embed.FS

// restateVariable names the server's binary. If it is not set, the binary is installed in the user's cache.
const restateVariable = "RESTATE_SERVER"

var restateBinary = sync.OnceValues(func() (string, error) {
	if binary := os.Getenv(restateVariable); binary != "" {
		return binary, nil
	}
	cache, cacheErr := os.UserCacheDir()
	files, subErr := fs.Sub(restatePackage, "restate")
	dir := filepath.Join(cache, "refold-peers", "restate")
	if err := errors.Join(cacheErr, subErr); err != nil {
		return "", err
	}
	if err := errors.Join(os.RemoveAll(dir), os.CopyFS(dir, files)); err != nil {
		return "", err
	}
	output, err := installPackages(dir)
	if err != nil { // Now and then npm hangs for good while it unpacks.
		output, err = installPackages(dir)
	}
	if err != nil {
		return "", fmt.Errorf("cannot install Restate's server, so set %s to its path: %w\n%s", restateVariable, err, output)
	}
	binaries, err := filepath.Glob(filepath.Join(dir, "node_modules", "@restatedev", "*", "bin", "restate-server"))
	if len(binaries) == 0 {
		return "", errors.Join(fmt.Errorf("npm has no Restate server for this machine, so set %s to its path", restateVariable), err)
	}
	return binaries[0], nil
})

func installPackages(dir string) (output []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	install := exec.CommandContext(ctx, "npm", "ci", "--prefer-offline", "--ignore-scripts", "--no-audit")
	install.Dir = dir
	return install.CombinedOutput()
}

// restateServer is one node with default settings, but that it sends no telemetry and listens only on sockets in its directory.
type restateServer struct {
	process        *exec.Cmd
	admin, ingress *http.Client
}

// restateURL stands for either socket.
const restateURL = "http://localhost"

// startRestate also returns the listener on which the server's service must be served.
func startRestate(dir string, delay syncDelay) (*restateServer, net.Listener, error) {
	const node = "node"
	binary, binaryErr := restateBinary()
	wrapper, wrapperErr := delay.wrapper()
	if err := errors.Join(binaryErr, wrapperErr); err != nil {
		return nil, nil, err
	}
	program := []string{binary, "--base-dir", dir, "--node-name", node, "--listen-mode", "unix", "--bind-ip", "127.0.0.1", "--log-filter", "error,octocrab=off", "--no-logo"}
	cmd, listener, err := startIsolated([]string{"RESTATE_DISABLE_TELEMETRY=true"}, slices.Concat(wrapper, program)...)
	return &restateServer{cmd, clientOfSocket(filepath.Join(dir, node, "admin.sock")), clientOfSocket(filepath.Join(dir, node, "ingress.sock"))}, listener, err
}

func clientOfSocket(path string) *http.Client {
	const idleConnections = 256 // more than any load has sessions
	return &http.Client{Transport: &http.Transport{
		MaxIdleConnsPerHost: idleConnections,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		},
	}}
}

// register tells the server where its service listens.
func (s *restateServer) register() error {
	response, err := s.admin.Post(restateURL+"/deployments", "application/json", strings.NewReader(`{"uri":"http://`+isolatedAddress+`"}`))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		err = fmt.Errorf("the registration with Restate is answered %s", response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

// untilReady repeats a request that fails while the server starts.
func untilReady(request func() error) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if err := request(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (s *restateServer) stop() error {
	return errors.Join(s.process.Process.Signal(syscall.SIGTERM), s.process.Wait())
}
