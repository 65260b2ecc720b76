package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxTools ends a listing that would otherwise page for ever.
	maxTools = 4096
	// noTTL is the lifetime of a listing for which its server states none.
	noTTL = time.Duration(math.MaxInt64)
)

// listing is what a server offered at one time. It does not change.
type listing struct {
	tools        []serverTool
	instructions string
	received     time.Time
	ttl          time.Duration
}

// listedTool is a tool as its server describes it.
type listedTool struct {
	*sdk.Tool
	exact exactTool
}

// exactTool is what the SDK drops of a tool's description, or rounds.
type exactTool struct {
	Name        string
	InputSchema json.RawMessage
	Execution   struct{ TaskSupport string }
}

// noteExpiredListing has the tools listed again if the time that the server gave for them is up.
func (c *connection) noteExpiredListing() {
	if listed := c.listing.Load(); listed != nil && time.Since(listed.received) >= listed.ttl {
		c.transport.toolsCurrent.Store(false)
	}
}

func (e *entry) listTools(ctx context.Context, conn *connection) (*listing, error) {
	var tools []listedTool
	var cursor string
	ttl := noTTL
	for range maxTools {
		page, err := conn.listPage(ctx, cursor)
		if err != nil {
			return nil, err
		}
		tools = append(tools, page.tools...)
		ttl = min(ttl, page.ttl)
		if len(tools) > maxTools {
			break
		}
		if page.next == "" {
			listed := &listing{tools: e.offeredTools(tools, conn.identity), received: time.Now(), ttl: ttl}
			if len(listed.tools) > 0 {
				listed.instructions = e.instructions(conn.session.InitializeResult().Instructions)
			}
			return listed, nil
		}
		cursor = page.next
	}
	return nil, fmt.Errorf("it lists more than %d tools or pages", maxTools)
}

type toolPage struct {
	tools []listedTool
	ttl   time.Duration
	next  string
}

func (c *connection) listPage(ctx context.Context, cursor string) (toolPage, error) {
	ctx, x := c.transport.begin(ctx)
	defer x.abort(nil)
	result, err := c.session.ListTools(ctx, &sdk.ListToolsParams{Cursor: cursor})
	err = c.transport.end(ctx, x, err)
	page := toolPage{ttl: noTTL}
	if refusal := refusalIn(err); refusal != nil && refusal.Code == jsonrpc.CodeMethodNotFound {
		return page, nil // it has only prompts or resources
	}
	if err != nil {
		return page, err
	}

	var exact struct {
		Tools []exactTool
		TTLMs *int
	}
	if response := x.response.Load(); response != nil {
		_ = json.Unmarshal(response.Result, &exact) // the SDK has decoded it already
	} else {
		exact.TTLMs = &result.TTLMs // the SDK answered from its cache
	}
	if exact.TTLMs != nil && time.Duration(*exact.TTLMs) < noTTL/time.Millisecond {
		page.ttl = time.Duration(max(0, *exact.TTLMs)) * time.Millisecond
	}
	byName := map[string]exactTool{}
	for _, tool := range exact.Tools {
		byName[tool.Name] = tool
	}
	for _, tool := range result.Tools {
		page.tools = append(page.tools, listedTool{tool, byName[tool.Name]})
	}
	page.next = result.NextCursor
	return page, nil
}
