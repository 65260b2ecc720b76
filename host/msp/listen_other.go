//go:build !linux

package msp

// restrictToOwner does nothing: here a socket's file gets its mode from the chmod after the bind.
func restrictToOwner(uintptr) {}
