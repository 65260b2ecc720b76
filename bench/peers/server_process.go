package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/prometheus/procfs"
)

// serverVariable holds the [serverOrder] of a process that is to be a [streamServer] or a [promptServer].
const serverVariable = "PEERS_SERVER_ORDER"

// serverOrder tells a process which server it is. All are this one program, so they differ only in what they do.
type serverOrder struct {
	Server, ModelURL string
	Dir, Database    string // Database is a URL, or empty for a server on disk
	Profile          string // the file for a CPU profile, if one is wanted
}

// command returns a process to start, which will be the server of that name.
func (o serverOrder) command(server string) (*exec.Cmd, error) {
	o.Server, o.Profile = server, *serverProfileFlag
	encoded, encodeErr := json.Marshal(o)
	self, findErr := os.Executable()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), serverVariable+"="+string(encoded)), os.Stderr
	return cmd, errors.Join(encodeErr, findErr)
}

// serveIfChild does not return in a process that has a [serverOrder].
func serveIfChild() {
	encoded := os.Getenv(serverVariable)
	if encoded == "" {
		return
	}
	var order serverOrder
	exitOnError(json.Unmarshal([]byte(encoded), &order))
	exitOnError(profiled(order.Profile, order.serve))
	os.Exit(0)
}

func (o serverOrder) serve() error {
	for _, server := range streamServers {
		if server.name == o.Server {
			return server.serve(o)
		}
	}
	for _, server := range promptServers {
		if server.name == o.Server {
			return server.serve(o)
		}
	}
	return fmt.Errorf("there is no server %q", o.Server)
}

// usage is what a process has taken so far.
type usage struct {
	cpuSeconds             float64 // in steps of 10 ms
	resident, peakResident float64 // in bytes
}

func usageOf(process *os.Process) (usage, error) {
	proc, err := procfs.NewProc(process.Pid)
	if err != nil {
		return usage{}, err
	}
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	return usage{stat.CPUTime(), float64(status.VmRSS), float64(status.VmHWM)}, errors.Join(statErr, statusErr)
}
