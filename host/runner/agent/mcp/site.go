package mcp

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// maxRemembered is how long a program's tools are offered without asking it, since it may have been upgraded.
const maxRemembered = 10 * time.Minute

// entry is a configured server, with all that its sessions have in common.
type entry struct {
	name   string
	server Server
	cfg    *Config

	warnings sync.Map // the set of those that have been given

	mu    sync.Mutex
	sites map[string]*site // by workspace, or under "" if the server is the same in all
}

// site is a server as it is in one workspace.
type site struct {
	*entry
	workspace string

	remembered atomic.Pointer[listing] // what the server listed when it last started
	learning   *semaphore.Weighted     // held by the session that starts the server for lack of that

	// The entry's mu guards these.
	sessions int
	shared   *client
	expiry   *time.Timer // drops a site that has no session
}

// join returns the client for a session in a workspace. The session must leave it, once.
func (e *entry) join(workspace string) *client {
	if !e.server.dependsOnWorkspace() {
		workspace = ""
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s := e.sites[workspace]
	if s == nil {
		s = &site{entry: e, workspace: workspace, learning: semaphore.NewWeighted(1)}
		e.sites[workspace] = s
	}
	s.sessions++
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if !e.server.Shared {
		return newClient(s)
	}
	if s.shared == nil {
		s.shared = newClient(s)
	}
	return s.shared
}

// leave closes the client, unless other sessions share it.
func (c *client) leave() {
	isStillShared := c.removeSession()
	if !isStillShared {
		c.close()
	}
}

func (s *site) removeSession() (isStillShared bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions--
	if s.sessions > 0 {
		return s.shared != nil
	}
	s.shared = nil
	if s.recall() == nil {
		delete(s.sites, s.workspace)
	} else {
		s.expiry = time.AfterFunc(maxRemembered, s.dropIfUnused)
	}
	return false
}

func (s *site) dropIfUnused() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions == 0 && s.sites[s.workspace] == s {
		delete(s.sites, s.workspace)
	}
}

// startsOnlyForCalls reports whether sessions may be offered the remembered tools. A connection over
// HTTP costs little and hears of changes, and a required server must show that it can start.
func (e *entry) startsOnlyForCalls() bool { return e.server.Command != "" && !e.server.Required }

// recall returns the remembered tools, or nil if there are none that are recent enough.
func (s *site) recall() *listing {
	remembered := s.remembered.Load()
	if remembered == nil {
		return nil
	}
	limit := maxRemembered
	// Many servers state zero for lack of an opinion, and that is not worth a process for each session.
	if ttl := remembered.ttl; ttl > 0 {
		limit = min(limit, ttl)
	}
	if time.Since(remembered.received) >= limit {
		return nil
	}
	return remembered
}

// warnOnce logs a mistake that each session would find anew.
func (e *entry) warnOnce(message, subject string) {
	if _, wasGiven := e.warnings.LoadOrStore(message+subject, true); !wasGiven {
		e.cfg.Logger.Warn(message, "server", e.name, "name", e.cfg.Secrets.Quote(subject))
	}
}
