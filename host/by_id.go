package host

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// keyNamespace is the root of the ids that CommandID derives. Stored commands depend on it.
var keyNamespace = uuid.MustParse("7d1c0a52-3b0e-4c57-9a55-0f6f2b1e8c41")

// CommandID returns the id that stands for a key of the caller's own, such as a
// request's Idempotency-Key or a webhook's delivery id. Equal keys give equal ids on
// every machine. A key may have several parts, as in CommandID(tenant, request).
//
// A start's command id also names its session (see [SessionFor]), so that key must
// be unique in the store. Any other must be unique in its session.
func CommandID(key string, more ...string) ID {
	const customUUIDVersion = 8
	id := uuid.NewHash(sha256.New(), keyNamespace, []byte(key), customUUIDVersion)
	for _, part := range more {
		id = uuid.NewHash(sha256.New(), id, []byte(part), customUUIDVersion)
	}
	return id
}

// Create is [Host.Start] for a caller that works by id. It returns the session's id, and
// since nobody holds a handle, the session unloads when it is idle. Repeating it under the
// same Command is safe, also while another host has the session.
func (h *Host) Create(ctx context.Context, o StartOptions) (ID, error) {
	o.byID = true
	s, err := h.Start(ctx, o)
	// A start finds a session in use only after it has seen that this very command made it.
	if inUse, ok := errors.AsType[*InUseError](err); ok {
		return inUse.Session, nil
	}
	if err != nil {
		return ID{}, err
	}
	return s.ID(), nil
}

// Submit is [Session.Submit] for a session that need not be loaded. It loads the
// session with the host's own runner if that is needed, and again if the session unloads
// meanwhile. If another host has it, the error is an [*InUseError], unless the store
// can pass the command on to that host.
func (h *Host) Submit(ctx context.Context, session, id ID, command Command) (Ack, error) {
	if s := h.loaded(session); s != nil {
		s.wantedBy(callerByID)
		ack, err := s.Submit(ctx, id, command)
		if !leftThisHost(err) {
			return ack, err
		}
	}
	// A load is recorded in the log, so a command that no session would take must not cause one.
	if _, err := fold.NewIntake(id, command); err != nil {
		return Ack{}, err
	}
	for {
		ack, err := h.submitAnywhere(ctx, session, id, command)
		if !leftThisHost(err) {
			return ack, err
		}
	}
}

func (h *Host) loadAndSubmit(ctx context.Context, session, id ID, command Command) (Ack, error) {
	s, err := h.loadByID(ctx, session)
	if err != nil {
		return Ack{}, err
	}
	return s.Submit(ctx, id, command)
}

// leftThisHost reports whether err says only that a session is no longer loaded here.
func leftThisHost(err error) bool {
	return is[*NotLoadedError](err) || is[*eventlog.LeaseLostError](err)
}

// loadByID loads a session with the host's own runner and settings.
func (h *Host) loadByID(ctx context.Context, session ID) (*Session, error) {
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case h.Closing():
		return nil, ErrClosed
	case !h.Durable():
		return nil, &NotFoundError{Session: session}
	}
	return h.Resume(ctx, session, OpenOptions{byID: true})
}

// View returns a session as it is now, whether it is loaded here, elsewhere or nowhere.
// It is [Host.Read], and also works for the sessions of an ephemeral host.
func (h *Host) View(ctx context.Context, session ID) (*View, error) { return h.view(ctx, session) }

// CloseSession is [Session.Close] by id. A session that is not loaded is left as it is, unless
// it has a turn to cancel. If another host has it, the error is an [*InUseError], unless
// the store can ask that host to close it.
func (h *Host) CloseSession(ctx context.Context, session ID) error {
	if err := h.closeElsewhere(ctx, session); err != nil {
		return err
	}
	s, err := h.Session(ctx, session)
	if err == nil {
		return s.Close(ctx)
	}
	if !is[*NotLoadedError](err) {
		return err
	}
	view, err := h.view(ctx, session)
	if err != nil || !view.Busy() {
		return err
	}
	s, err = h.loadByID(ctx, session)
	if err != nil {
		return err
	}
	return s.Close(ctx)
}

// Loaded returns the sessions that this host has loaded, in the order of their ids.
// On an ephemeral host that is all of its sessions.
func (h *Host) Loaded() []Summary {
	h.mu.Lock()
	sessions := slices.Collect(maps.Values(h.sessions))
	h.mu.Unlock()
	summaries := make([]Summary, len(sessions))
	for i, s := range sessions {
		summaries[i] = s.Summary()
	}
	slices.SortFunc(summaries, func(a, b Summary) int { return bytes.Compare(a.Session[:], b.Session[:]) })
	return summaries
}
