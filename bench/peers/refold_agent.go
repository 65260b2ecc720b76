package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// refoldAgent is a host that runs an [agent.Agent], called by id as a service calls it.
type refoldAgent struct {
	host  *host.Host
	store eventlog.Store
}

func openRefoldAgent(dir string, s *script) (agentRuntime, error) { return diskAgent(dir, s) }

func diskAgent(dir string, s *script) (*refoldAgent, error) {
	store, err := disk.New(dir, disk.Options{})
	if err != nil {
		return nil, err
	}
	return newRefoldAgent(store, s)
}

func (d syncDelay) openDelayedAgent(dir string, s *script) (agentRuntime, error) {
	store, err := disk.New(dir, disk.Options{FS: &refoldFS{delay: d}})
	if err != nil {
		return nil, err
	}
	return newRefoldAgent(store, s)
}

func openPostgresAgent(url string, s *script) (agentRuntime, error) {
	store, err := postgres.Connect(context.Background(), url, postgres.Options{})
	if err != nil {
		return nil, err
	}
	r, err := newRefoldAgent(store, s)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	// The tables are made now, as DBOS's are, so that no turn is timed with that.
	if err := store.Prepare(context.Background()); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// newRefoldAgent has default settings, but that its tool needs no approval.
func newRefoldAgent(store eventlog.Store, s *script) (*refoldAgent, error) {
	refund := func(context.Context, toolArgs) (string, error) {
		if !s.wakeAt.IsZero() {
			return "", agent.Sleep(s.sleep())
		}
		return s.runTool()
	}
	support := agent.Agent{Model: refoldModel{s}, Tools: []agent.Tool{agent.Func(toolName, toolPurpose, refund)}}
	h, err := host.New(host.Config{Store: store, NewRunner: support.New, Approval: host.Policy{Allow: []string{toolName}}})
	return &refoldAgent{h, store}, err
}

func (r *refoldAgent) newSession(session host.ID) error {
	_, err := r.host.Create(context.Background(), host.StartOptions{Session: session})
	return err
}

func (r *refoldAgent) runTurn(session, turn host.ID) (string, error) {
	if err := r.submit(session, turn); err != nil {
		return "", err
	}
	return r.answerOf(session, turn)
}

func (r *refoldAgent) submit(session, turn host.ID) error {
	_, err := r.host.Submit(context.Background(), session, turn, host.StartTurn{Input: host.Input{Text: prompt}})
	return err
}

func (r *refoldAgent) answerOf(session, turn host.ID) (string, error) {
	result, err := r.host.Await(context.Background(), session, turn)
	return result.Answer, err
}

func (r *refoldAgent) awaitIdle() error {
	for {
		page, err := r.host.Find(context.Background(), host.Query{Unfinished: true, Limit: 1})
		if err != nil || len(page.Sessions) == 0 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (r *refoldAgent) Close() error { return closeWithStore(r.host, r.store) }

// closeWithStore closes a host, and then its store if that is of a kind that is closed.
func closeWithStore(h *host.Host, store eventlog.Store) error {
	err := h.Close(context.Background())
	if closer, ok := store.(io.Closer); ok {
		return errors.Join(err, closer.Close())
	}
	return err
}

// refoldModel is the script as an [agent.Model].
type refoldModel struct{ script *script }

func (refoldModel) Info() agent.ModelInfo { return agent.ModelInfo{API: "script", Name: "instant"} }

func (m refoldModel) Generate(_ context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	if !m.script.lastMessageOnly {
		m.read(request.Messages)
	}
	var results []event.Result // of this turn, the last first
	for _, message := range slices.Backward(request.Messages) {
		if message.Text == prompt {
			break
		}
		results = append(results, message.Results...)
	}
	if !callsTool(len(results), len(results) > 0 && results[0].Status != event.Completed) {
		stream.Text(m.script.answer())
		return agent.Response{}, nil
	}
	return agent.Response{Calls: []event.Call{{ID: "call", Tool: toolName, Args: `{"order":"` + orderNumber + `"}`}}}, nil
}

func (m refoldModel) read(messages []event.Message) {
	bytes := 0
	for _, message := range messages {
		bytes += len(message.Text)
		for _, result := range message.Results {
			bytes += len(result.Output)
		}
	}
	m.script.bytesRead.Add(int64(bytes))
}
