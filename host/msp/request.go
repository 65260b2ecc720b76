package msp

import (
	"context"
	"encoding/json"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/backlog"
)

// request is a call that must be answered exactly once.
type request struct {
	conn *conn
	id   json.RawMessage
	size int

	// The session and the command id that the request names. Errors repeat them.
	session host.ID
	command string

	slot       chan<- []byte   // the answer's place in the outbox, if one is reserved
	semaphores []chan struct{} // the request holds a token of each until it is answered
}

func errorFrame(id json.RawMessage, failure *rpcError) []byte {
	if id == nil {
		id = json.RawMessage("null")
	}
	return outgoingFrame{ID: id, Error: failure}.encode()
}

func (r *request) frame(result any) []byte { return outgoingFrame{ID: r.id, Result: result}.encode() }

// answer sends err, or else result, which may be a frame already.
func (r *request) answer(result any, err error) {
	frame, encoded := result.(encodedFrame)
	if err == nil && !encoded {
		frame = r.frame(result)
	}
	if err == nil && len(frame) > maxFrameBytes {
		err = newError(kindInternal, "the answer does not fit in a frame").with(errorData{LimitBytes: maxFrameBytes})
	}
	if err != nil {
		frame = errorFrame(r.id, wireErrorOf(err, r.session, r.command))
	}
	c := r.conn
	if r.slot != nil {
		c.outbox.fill(r.slot, frame)
	} else {
		c.outbox.reply(frame)
	}
	for _, semaphore := range r.semaphores {
		<-semaphore
	}
	c.requests.Answered(r.size)
}

// awaitRoomForLargeAnswer waits until the host can afford an answer that may
// fill a frame. It fails if the client has gone, so that none is built in vain.
func (r *request) awaitRoomForLargeAnswer() error {
	c := r.conn
	// The writer stops at a reserved place, so an answer that has one must not wait for the queue to shorten.
	if r.slot == nil {
		r.holdToken(c.clientLargeAnswerToken)
		isOpen := c.outbox.awaitRoom(maxFrameBytes)
		if !isOpen {
			return errNotReading
		}
	}
	r.holdToken(c.serverLargeAnswerTokens)
	backlog.Of(c.host).AwaitRoom(context.Background())
	return nil
}

// holdToken holds a token of a semaphore until the request is answered.
func (r *request) holdToken(semaphore chan struct{}) {
	semaphore <- struct{}{}
	r.semaphores = append(r.semaphores, semaphore)
}

// encodedFrame is a result that is already a whole frame.
type encodedFrame []byte

// view returns the session that a query names, loaded or not. To an ephemeral host a stored one does not exist.
func (r *request) view(ctx context.Context) (*host.View, error) {
	return r.conn.host.View(ctx, r.session)
}
