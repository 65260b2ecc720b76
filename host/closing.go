package host

// Closing reports whether [Host.Close] has been called. A health check can use it to turn traffic away during a drain.
func (h *Host) Closing() bool { return h.isClosed() }
