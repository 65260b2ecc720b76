package chat

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// tool is an MCP tool as the model is offered it.
type tool struct {
	openai.FunctionDefinition
	remoteName string // what its server calls it
	source     string
}

// toolbox is one session's MCP servers.
type toolbox struct {
	links  []*link // by name, so that requests keep a prefix that the endpoint can cache
	cancel context.CancelFunc
}

func newToolbox(e *Endpoint, session host.Binding, servers Servers) *toolbox {
	life, cancel := context.WithCancel(context.Background())
	box := &toolbox{cancel: cancel}
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		server := servers[name]
		box.links = append(box.links, &link{
			name: name, server: server, session: session, cfg: &e.cfg,
			secrets: slices.Concat(e.secrets, server.secrets()), credentials: slices.Concat(secrets{e.cfg.APIKey}, server.credentials()), life: life,
		})
	}
	return box
}

// offer connects to every server at once, and returns the tools of those that answer.
func (b *toolbox) offer(ctx context.Context, step *host.Step) ([]tool, error) {
	tools, errs := make([][]tool, len(b.links)), make([]error, len(b.links))
	var all sync.WaitGroup
	for i, l := range b.links {
		all.Go(func() { tools[i], errs[i] = l.offer(ctx, step) })
	}
	all.Wait()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err := errors.Join(errs...); err != nil {
		return nil, &event.TurnError{Kind: event.EnvironmentError, Message: err.Error(), Retryable: true}
	}
	return slices.Concat(tools...), nil
}

// call runs a permitted call on the server that it was permitted for.
func (b *toolbox) call(ctx context.Context, call event.Call) (string, error) {
	prefix, _, _ := strings.Cut(call.Tool, separator)
	i := slices.IndexFunc(b.links, func(l *link) bool { return toolPrefix(l.name) == prefix })
	if i < 0 {
		return "", unknownTool(call.Tool)
	}
	l := b.links[i]
	if call.Source != l.server.source() {
		return "", fmt.Errorf("MCP server %q has changed its command or URL since this call was made, so it did not run: make it again", l.name)
	}
	return l.call(ctx, call)
}

func (b *toolbox) close() {
	b.cancel()
	var all sync.WaitGroup
	for _, l := range b.links {
		all.Go(l.close)
	}
	all.Wait()
}
