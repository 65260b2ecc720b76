package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// goClient is the Go API, called by id.
type goClient struct{ host *host.Host }

func connectGo(h *host.Host, _ storage) (client, error) { return goClient{h}, nil }

func (c goClient) start(prompt string) (string, error) {
	id, err := c.host.Create(context.Background(), host.StartOptions{Workspace: os.TempDir()})
	if err != nil {
		return "", err
	}
	return id.String(), c.turn(id.String(), prompt)
}

// withID calls use with the id of a session.
func withID(session string, use func(context.Context, host.ID) error) error {
	id, err := host.ParseID(session)
	if err != nil {
		return err
	}
	return use(context.Background(), id)
}

func (c goClient) turn(session, prompt string) error {
	return withID(session, func(ctx context.Context, id host.ID) error {
		return c.submitAndAwait(ctx, id, host.StartTurn{Input: host.Input{Text: prompt}})
	})
}

func (c goClient) compact(session string) error {
	return withID(session, func(ctx context.Context, id host.ID) error { return c.submitAndAwait(ctx, id, host.Compact{}) })
}

func (c goClient) submitAndAwait(ctx context.Context, session host.ID, command host.Command) error {
	ack, err := c.host.Submit(ctx, session, host.NewID(), command)
	if err != nil {
		return err
	}
	return c.await(ctx, session, ack.Subject)
}

func (c goClient) await(ctx context.Context, session, turn host.ID) error {
	result, err := c.host.Await(ctx, session, turn)
	if err == nil && result.Error != nil {
		return result.Error
	}
	return err
}

func (c goClient) approvedTurn(session, prompt string) error {
	return withID(session, func(ctx context.Context, id host.ID) error {
		before, err := c.host.View(ctx, id)
		if err != nil {
			return err
		}
		turn := host.NewID()
		if _, err := c.host.Submit(ctx, id, turn, host.StartTurn{Input: host.Input{Text: prompt}}); err != nil {
			return err
		}
		if err := c.approveNext(ctx, id, before.Cursor); err != nil {
			return err
		}
		return c.await(ctx, id, turn)
	})
}

// approveNext allows the first call that asks for an approval after the cursor.
func (c goClient) approveNext(ctx context.Context, session host.ID, after host.Cursor) error {
	for e, err := range c.host.Subscribe(ctx, session, after) {
		if err != nil {
			return err
		}
		switch fact := e.Fact.(type) {
		case *event.ApprovalRequested:
			_, err := c.host.Submit(ctx, session, host.NewID(), host.DecideApproval{Approval: fact.Approval, Choice: host.AllowOnce})
			return err
		case *event.TurnEnded:
			return errNoApproval
		}
	}
	return errNoApproval
}

func (c goClient) history(session string) (markers int, err error) {
	err = withID(session, func(ctx context.Context, id host.ID) error {
		view, err := c.host.View(ctx, id)
		if err != nil {
			return err
		}
		for entry, err := range view.Transcript(ctx, host.Cursor{}) {
			if err != nil {
				return err
			}
			markers += strings.Count(entry.Text, marker)
		}
		return nil
	})
	return markers, err
}

func (c goClient) list() error {
	_, err := c.host.Find(context.Background(), host.Query{Limit: listPageSize})
	return err
}

func (c goClient) fork(session string) error {
	if !c.host.Durable() {
		return errors.ErrUnsupported
	}
	return withID(session, func(ctx context.Context, id host.ID) error {
		_, err := c.host.Fork(ctx, id, host.ForkOptions{})
		return err
	})
}

func (c goClient) erase(session string) error { return withID(session, c.host.Erase) }

func (c goClient) close() error { return c.host.Close(context.Background()) }
