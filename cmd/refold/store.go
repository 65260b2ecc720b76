package main

import (
	"cmp"
	"path/filepath"

	"github.com/adrg/xdg"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// storeFlags choose where sessions are stored. Every command has them.
type storeFlags struct {
	DataDir pathValue `setting:"" placeholder:"DIR" help:"Where sessions are stored. Default: $$XDG_DATA_HOME/refold."`
}

// sessionStore is a durable store, with what the commands say about it.
type sessionStore interface {
	eventlog.Store
	// Dir names the store for people.
	Dir() string
	// Size returns the bytes that a session takes.
	Size(session event.ID) int64
}

// openStore returns the store that the flags choose. The options apply if that is the disk.
func (a *app) openStore(opts disk.Options) (sessionStore, error) {
	return disk.New(cmp.Or(string(a.flags.DataDir), filepath.Join(xdg.DataHome, "refold")), opts)
}
