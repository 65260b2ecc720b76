package bench

import "github.com/refold/refold/eventlog"

// On returns a host on any store. Closing the host leaves the store open.
func On(store eventlog.Store) (Store, error) { return newEngine(store) }
