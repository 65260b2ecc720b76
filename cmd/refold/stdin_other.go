//go:build !linux

package main

import "os"

// pipeHasInput reports whether a pipe or a socket has bytes waiting, which macOS and the BSDs give as its size.
func pipeHasInput(_ *os.File, info os.FileInfo) bool { return info.Size() > 0 }
