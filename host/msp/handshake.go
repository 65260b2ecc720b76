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

// phase is how far a connection's handshake has come.
type phase uint8

const (
	awaitingInitialize phase = iota
	awaitingInitialized
	serving
)

// clientProfile is what a client said of itself.
type clientProfile struct {
	client     event.Client
	optedOut   map[string]bool // the notifications that it does not want, by method
	noDialogs  bool            // it cannot put a question to its user
	sessionMCP bool            // it may bring MCP servers of its own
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
	c.phase = awaitingInitialized
	c.profile = clientProfile{
		client:     *p.Client,
		optedOut:   map[string]bool{},
		noDialogs:  !valueOr(asked.Dialogs, true),
		sessionMCP: c.opts.SessionRunner != nil && slices.Contains(asked.Requested, sessionMCP),
	}
	for _, method := range asked.OptOut {
		c.profile.optedOut[method] = true
	}
	return c.describeServer(), nil
}

func (c *conn) describeServer() initializeResult {
	result := initializeResult{
		Server:     wireClient{Name: "refold", Version: c.opts.Version},
		UserAgent:  fmt.Sprintf("refold/%s (%s; %s)", c.opts.Version, runtime.GOOS, runtime.GOARCH),
		Home:       c.opts.Home,
		Family:     "unix",
		OS:         "linux",
		Granted:    []string{},
		Durability: "ephemeral",
	}
	served := strings.Join(slices.Sorted(maps.Keys(methods)), "\n")
	result.Schema.Version = 1
	result.Schema.Fingerprint = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(served)))
	switch runtime.GOOS {
	case "darwin":
		result.OS = "macos"
	case "windows":
		result.Family = "windows"
		result.OS = "windows"
	}
	if c.profile.sessionMCP {
		result.Granted = []string{sessionMCP}
	}
	if c.host.Durable() {
		result.Durability = "durable"
	}
	return result
}

// finishHandshake ends the handshake. From now on the server may send notifications.
func (c *conn) finishHandshake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	closed := c.subscriptions == nil
	if c.phase == awaitingInitialized && !closed {
		c.phase = serving
		c.stopWatching = c.host.Watch(c.broadcast)
	}
}
