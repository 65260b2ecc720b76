package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/host/msp/client"
)

// refold returns a command that no setting of the caller's reaches, and that is killed when ctx ends.
func (r *round) refold(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.Binary, args...)
	cmd.Env = []string{"HOME=" + r.Dir}
	return cmd
}

// workerFlags returns the flags of a host of the pool. Some drains have time for their calls, and some must hand them over.
func (r *round) workerFlags() []string {
	return []string{
		"--pool", "soak", "--drain-timeout", []string{"2ms", "20s"}[rand.N(2)],
		"--base-url", r.modelURL, "--model", "soak", "--context-window", "32000", "--mcp-config", r.mcpConfigPath(),
		"--retry-for", "15m", "--tool-timeout", toolTimeout.String(), "--approval-timeout", []string{"30ms", "1h"}[rand.N(2)],
		"--allow", serverName + "__" + shop.Look, "--allow", serverName + "__" + shop.Put,
		"--allow", serverName + "__" + shop.Pay, "--allow", serverName + "__" + shop.Charge,
	}
}

// exitCodes are what a host must exit with after each signal: -1 if it was killed, and 143 if it drained.
var exitCodes = map[syscall.Signal]int64{syscall.SIGKILL: -1, syscall.SIGTERM: 143}

// hostProcess is a running `refold serve`.
type hostProcess struct {
	*client.Client
	process      *os.Process
	wantExitCode atomic.Int64 // the one to expect; zero until the host is sent a signal
	diskIsFull   atomic.Bool  // it may then exit by itself, with any code
}

func (h *hostProcess) stop(signal syscall.Signal) {
	h.wantExitCode.Store(exitCodes[signal])
	_ = h.process.Signal(signal) // If it has ended by itself, waiting for it says so.
}

// serve runs a host for as long as use does. Unless it is killed, it must drain and exit cleanly.
func (r *round) serve(ctx context.Context, flags []string, use func(*hostProcess) error) error {
	var log strings.Builder // complete once the host has been waited for
	cmd := r.refold(ctx, append([]string{"serve"}, flags...)...)
	cmd.Stderr = &log
	c, err := client.Spawn(ctx, cmd, client.Options{Name: "soak", OnMessage: r.handleNotification})
	if err != nil {
		return fmt.Errorf("start a host: %w", err)
	}
	h := &hostProcess{Client: c, process: cmd.Process}
	err = use(h)
	if err != nil {
		h.stop(syscall.SIGKILL)
	}
	exit := c.Close(context.WithoutCancel(ctx))
	if got, want := int64(cmd.ProcessState.ExitCode()), h.wantExitCode.Load(); err == nil && got != want && !h.diskIsFull.Load() {
		err = errors.Join(fmt.Errorf("a host exited with code %d, want %d", got, want), exit)
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, &log)
	}
	return nil
}
