package host

import "context"

// Delete removes a session for good, even a damaged one. While any host has
// it loaded, this one too, the error is an [*InUseError].
func (h *Host) Delete(ctx context.Context, id ID) error {
	release, err := h.claim(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	return h.cfg.Store.Delete(ctx, id)
}
