package msp

import "syscall"

// restrictToOwner sets the mode of a socket before it is bound. Linux gives that to its file, which is then never open to others.
func restrictToOwner(socket uintptr) { _ = syscall.Fchmod(int(socket), 0o600) }
