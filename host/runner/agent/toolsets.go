package agent

import (
	"context"
	"errors"
	"sync"

	"github.com/refold/refold/host"
)

var errRunnerClosed = errors.New("the session's tools have been closed")

// toolsets holds a session's [Toolset] from each source, opened for the session's present workspace.
type toolsets struct {
	sources []ToolSource

	mu      sync.Mutex
	session host.Binding // what the sets were opened for
	open    []Toolset    // one for each source, or none
	closed  bool
}

// forWorkspace returns the sets for a workspace. It closes those of any other, so that no tool goes on working in the old one.
func (t *toolsets) forWorkspace(ctx context.Context, workspace string) ([]Toolset, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errRunnerClosed
	}
	if workspace == t.session.Workspace && len(t.open) == len(t.sources) {
		return t.open, nil
	}
	// A cancelled call may still name the workspace that the session has left.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := t.closeOpen(); err != nil {
		return nil, err
	}
	t.session.Workspace = workspace
	for _, source := range t.sources {
		toolset, err := source.Open(ctx, t.session)
		if err != nil {
			return nil, errors.Join(err, t.closeOpen())
		}
		t.open = append(t.open, toolset)
	}
	return t.open, nil
}

func (t *toolsets) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	return t.closeOpen()
}

// closeOpen closes the sets together, since each may wait for a process to end.
func (t *toolsets) closeOpen() error {
	errs := make([]error, len(t.open))
	var closing sync.WaitGroup
	for i, toolset := range t.open {
		closing.Go(func() { errs[i] = toolset.Close() })
	}
	closing.Wait()
	t.open = nil
	return errors.Join(errs...)
}
