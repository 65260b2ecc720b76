package mcp

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// sessionServer is one session's use of one server.
type sessionServer struct {
	*client
	session    host.ID
	lifetime   context.Context         // ends when the toolset is closed
	failedTurn atomic.Pointer[host.ID] // the turn that is going on without this server
}

// offer returns the server's tools. A server that cannot start has none until the next turn.
func (s *sessionServer) offer(ctx context.Context, step *host.Step) (agent.Offer, error) {
	if failed := s.failedTurn.Load(); failed != nil && *failed == step.Turn {
		return agent.Offer{}, nil
	}
	listed, err := s.list(ctx)
	if err == nil {
		offer := agent.Offer{Instructions: listed.instructions}
		for _, tool := range listed.tools {
			offer.Tools = append(offer.Tools, s.runnable(tool))
		}
		return offer, nil
	}
	// Once a turn is under way, the model is better placed to deal with the loss of a required server.
	failsTurn := s.server.Required && step.Number == 1
	if failsTurn || ctx.Err() != nil || s.lifetime.Err() != nil {
		return agent.Offer{}, err
	}
	s.failedTurn.Store(new(step.Turn))
	s.cfg.Logger.Warn("going on without an MCP server", "session", s.session, "server", s.name, "cause", err)
	return agent.Offer{}, nil
}

// list starts a program only if its tools are not remembered. Of sessions that begin together, one does that for all.
func (s *sessionServer) list(ctx context.Context) (*listing, error) {
	ctx, cancel := s.whileStarting(ctx)
	defer cancel()
	if conn := s.live(); conn != nil {
		conn.noteExpiredListing()
	} else if s.startsOnlyForCalls() {
		if err := s.learning.Acquire(ctx, 1); err != nil {
			return nil, s.startError(ctx, err)
		}
		defer s.learning.Release(1)
		if remembered := s.recall(); remembered != nil {
			return remembered, nil
		}
	}
	return s.askForTools(ctx)
}

// find never answers from memory, so a call is checked against the server that will get it.
func (s *sessionServer) find(ctx context.Context, name string) (agent.Tool, error) {
	ctx, cancel := s.whileStarting(ctx)
	defer cancel()
	listed, err := s.askForTools(ctx)
	if err != nil {
		return agent.Tool{}, agent.NoEffect(err)
	}
	i := slices.IndexFunc(listed.tools, func(tool serverTool) bool { return tool.Name == name })
	if i < 0 {
		return agent.Tool{}, agent.ErrUnknownTool
	}
	return s.runnable(listed.tools[i]), nil
}

func (s *sessionServer) askForTools(ctx context.Context) (*listing, error) {
	conn, err := s.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.users.Done()
	return conn.listing.Load(), nil
}

func (s *sessionServer) runnable(tool serverTool) agent.Tool {
	bound := tool.Tool
	bound.Run = func(ctx context.Context, args json.RawMessage) (string, error) { return s.call(ctx, tool, args) }
	return bound
}

// whileStarting returns a context that also ends with the session, and when a server has had its time to start.
func (s *sessionServer) whileStarting(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.StartTimeout)
	stop := context.AfterFunc(s.lifetime, cancel)
	if s.lifetime.Err() != nil {
		cancel() // AfterFunc would do it only in a while
	}
	return ctx, func() {
		stop()
		cancel()
	}
}
