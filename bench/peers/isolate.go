package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// Restate's server asks GitHub for its latest release whenever it starts, and no setting stops that. So it runs in a
// network namespace that has only loopback. This program starts there first, hands a listener out, and becomes the server.

// isolateVariable is set in a process that is to become the program of its arguments.
const isolateVariable = "PEERS_ISOLATE"

// isolatedAddress is where an isolated program finds the listener. Nothing else in its namespace can have that port.
const isolatedAddress = "127.0.0.1:9080"

// firstExtraFile is the descriptor of the first of [exec.Cmd.ExtraFiles].
const firstExtraFile = 3

// startIsolated starts a program that does not outlive this process, and can connect to nothing but the listener.
func startIsolated(env []string, program ...string) (*exec.Cmd, net.Listener, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = unix.Close(pair[0]) }()
	theirs := os.NewFile(uintptr(pair[1]), "the way out of the namespace")
	cmd := exec.Command(self, program...)
	cmd.Env, cmd.Stderr, cmd.ExtraFiles = append([]string{isolateVariable + "=1"}, env...), os.Stderr, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return nil, nil, fmt.Errorf("cannot make a user and a network namespace, which this system must allow: %w", err)
	}
	listener, err := receiveListener(pair[0])
	if err != nil {
		return nil, nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	return cmd, listener, nil
}

func receiveListener(from int) (net.Listener, error) {
	const descriptorBytes = 4
	control := make([]byte, unix.CmsgSpace(descriptorBytes))
	_, n, _, _, err := unix.Recvmsg(from, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if len(messages) == 0 {
		return nil, errors.Join(errors.New("the isolated process sent no listener"), err)
	}
	descriptors, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(descriptors[0]), isolatedAddress)
	defer socket.Close()
	return net.FileListener(socket)
}

// becomeIfIsolated does not return in a process of [startIsolated].
func becomeIfIsolated() {
	if os.Getenv(isolateVariable) == "" {
		return
	}
	runtime.LockOSThread() // The signal at the parent's death belongs to a thread, and only the one that calls exec lives on.
	exitOnError(unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0))
	exitOnError(raiseLoopback())
	exitOnError(sendListener(firstExtraFile))
	exitOnError(unix.Exec(os.Args[1], os.Args[1:], os.Environ()))
}

func raiseLoopback() error {
	socket, socketErr := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	loopback, nameErr := unix.NewIfreq("lo")
	if err := errors.Join(socketErr, nameErr); err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)
}

func sendListener(to int) error {
	listener, err := net.Listen("tcp", isolatedAddress)
	if err != nil {
		return err
	}
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	defer socket.Close()
	return unix.Sendmsg(to, []byte{0}, unix.UnixRights(int(socket.Fd())), nil, 0)
}
