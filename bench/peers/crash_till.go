package main

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// The till is the server behind the crash table's tool. It is a child of the runtime's process, as an
// MCP server on stdio is. A payment is a new file, which no runtime knows of.

// failure is what goes wrong just after the first payment.
type failure string

const (
	killed     failure = "SIGKILL"
	lostAnswer failure = "A lost answer"
	stopped    failure = "SIGTERM to the group"
)

var failures = []failure{killed, lostAnswer, stopped}

// startTill starts the till, and returns the tool that pays through it.
func (o crashOrder) startTill() (pay func() error, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }() // The till has its own copy.
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	o.Role = tillRole
	cmd, err := o.command()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles, cmd.Stderr = []*os.File{socket}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return func() error { return payAt("http://" + listener.Addr().String()) }, cmd.Start()
}

func payAt(url string) error {
	response, err := http.Post(url, "text/plain", nil) //nolint:noctx // Only the till's failure may end the call.
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return errors.Join(err, response.Body.Close())
}

func (o crashOrder) serveTill() error {
	listener, err := net.FileListener(os.NewFile(firstExtraFile, "the till's socket"))
	if err != nil {
		return err
	}
	return http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		earlier, err := o.countPayments()
		exitOnError(errors.Join(err, o.recordPayment()))
		if earlier == 0 {
			o.Failure.strike()
		}
	}))
}

// strike never lets the till answer.
func (f failure) strike() {
	group := -os.Getppid() // The runtime's process leads a group of its own.
	switch f {
	case lostAnswer:
		panic(http.ErrAbortHandler)
	case killed:
		exitOnError(syscall.Kill(group, syscall.SIGKILL))
	case stopped:
		exitOnError(syscall.Kill(group, syscall.SIGTERM))
	}
	select {}
}

func (o crashOrder) recordPayment() error {
	file, err := os.CreateTemp(o.Dir, "payment-")
	if err != nil {
		return err
	}
	return file.Close()
}

func (o crashOrder) countPayments() (int, error) {
	files, err := filepath.Glob(filepath.Join(o.Dir, "payment-*"))
	return len(files), err
}

func wasKilled(err error) bool {
	exit, exited := errors.AsType[*exec.ExitError](err)
	return exited && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
}
