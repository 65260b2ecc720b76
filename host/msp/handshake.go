package msp

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

const sessionMCP = "sessionMcp"

type phase uint8

const (
	awaitingInitialize phase = iota
	awaitingInitialized
	serving
)

// profile is what a client said of itself.
type profile struct {
	client     event.Client
	optedOut   map[string]bool
	noDialogs  bool
	sessionMCP bool
}

type initializeParams struct {
	Client       *event.Client `json:"clientInfo"`
	Capabilities struct {
		OptOut    []string `json:"optOutNotificationMethods"`
		Requested []string `json:"requestedCapabilities"`
		Dialogs   *bool    `json:"userInputDialogs"`
	} `json:"capabilities"`
}

type initializeResult struct {
	Server    wireClient `json:"serverInfo"`
	UserAgent string     `json:"userAgent"`
	Home      string     `json:"museHome"`
	Family    string     `json:"platformFamily"`
	OS        string     `json:"platformOs"`
	Schema    struct {
		Version     int    `json:"version"`
		Fingerprint string `json:"fingerprint"`
	} `json:"schema"`
	Granted      []string `json:"grantedCapabilities"`
	Experimental bool     `json:"experimentalApi"`
	Durability   string   `json:"sessionDurability"`
}

func (c *conn) initialize(raw json.RawMessage) (any, error) {
	if c.phase != awaitingInitialize {
		return nil, newError(kindAlreadyInitialized, "this connection is already initialized")
	}
	var p initializeParams
	if err := decodeParams(raw, &p); err != nil {
		return nil, err
	}
	if p.Client == nil {
		return nil, invalidParams("params.clientInfo is required")
	}
	asked := p.Capabilities
	c.phase, c.profile = awaitingInitialized, profile{
		client: *p.Client, optedOut: map[string]bool{}, noDialogs: asked.Dialogs != nil && !*asked.Dialogs,
		sessionMCP: c.opts.SessionRunner != nil && slices.Contains(asked.Requested, sessionMCP),
	}
	for _, method := range asked.OptOut {
		c.profile.optedOut[method] = true
	}

	result := initializeResult{
		Server: wireClient{"refold", c.opts.Version}, Home: c.opts.Home, Granted: []string{}, Durability: "ephemeral",
		UserAgent: fmt.Sprintf("refold/%s (%s; %s)", c.opts.Version, runtime.GOOS, runtime.GOARCH), Family: "unix", OS: "linux",
	}
	served := strings.Join(slices.Sorted(maps.Keys(methods)), "\n")
	result.Schema.Version, result.Schema.Fingerprint = 1, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(served)))
	switch runtime.GOOS {
	case "darwin":
		result.OS = "macos"
	case "windows":
		result.Family, result.OS = "windows", "windows"
	}
	if c.profile.sessionMCP {
		result.Granted = []string{sessionMCP}
	}
	if c.host.Durable() {
		result.Durability = "durable"
	}
	return result, nil
}

// initialized ends the handshake. Only now may the server speak unasked.
func (c *conn) initialized() {
	c.mu.Lock()
	defer c.mu.Unlock()
	closed := c.subscriptions == nil
	if c.phase == awaitingInitialized && !closed {
		c.phase = serving
		c.stopWatching = c.host.Watch(c.broadcast)
	}
}
