package host

import (
	"cmp"
	"time"
)

// DrainTimeout returns how long [Host.Close] waits for the calls of continuing turns.
func (h *Host) DrainTimeout() time.Duration {
	return max(0, cmp.Or(h.cfg.DrainTimeout, 20*time.Second))
}
