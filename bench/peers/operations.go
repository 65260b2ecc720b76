package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// operation is something that a person or a job does to a session after a scene.
type operation struct {
	name  string
	after scene
	// These time it through each of [operationInterfaces], and are nil where that lacks it.
	viaGo, viaCLI, viaInspector, viaAGUI func(*desk) error
}

var operationInterfaces = []string{"Go", "CLI", "Inspector", "AG-UI"}

var operations = []operation{
	{
		name: "A turn", after: lookingUp,
		viaGo:   func(d *desk) error { return goClient{d.host}.turn(d.session.String(), string(lookingUp)) },
		viaAGUI: func(d *desk) error { return d.chat.turn(d.thread, string(lookingUp)) },
	}, {
		name: "Approve", after: asking,
		viaGo:        func(d *desk) error { return d.submit(host.DecideApproval{Approval: d.subject, Choice: host.AllowOnce}) },
		viaCLI:       func(d *desk) error { return d.cli.run("approve", "--by=bench", d.session.String(), d.subject.String()) },
		viaInspector: func(d *desk) error { return d.sendForm("approve", url.Values{}) },
	}, {
		name: "Complete a deferred call", after: deferring,
		viaGo: func(d *desk) error { return d.submit(host.CompleteCall{Call: d.subject, Result: d.jobResult}) },
		viaCLI: func(d *desk) error {
			_, err := d.cli.output(d.jobResult, "complete", "--by=bench", d.session.String(), d.subject.String(), "-")
			return err
		},
	}, {
		name: "Resolve an unknown outcome", after: losing,
		viaGo: func(d *desk) error { return d.submit(host.ResolveCall{Call: d.subject}) },
		viaCLI: func(d *desk) error {
			return d.cli.run("resolve", "--by=bench", "--did-not-happen", d.session.String(), d.subject.String())
		},
		viaInspector: func(d *desk) error { return d.sendForm("resolve", url.Values{"finding": {string(event.NotHappened)}}) },
	}, {
		name: "Cancel", after: asking,
		viaGo:        func(d *desk) error { return d.submit(host.Withdraw{Turn: d.turn}) },
		viaCLI:       func(d *desk) error { return d.cli.run("cancel", "--by=bench", d.session.String()) },
		viaInspector: func(d *desk) error { return d.sendForm("cancel", url.Values{"subject": {d.turn.String()}}) },
		viaAGUI:      func(d *desk) error { return errorOf(d.chat.request(http.MethodPost, "/agui/"+d.thread+"/cancel", nil)) },
	}, {
		name: "Retry", after: failing,
		viaGo:        func(d *desk) error { return d.submit(host.RetryTurn{}) },
		viaCLI:       func(d *desk) error { return d.cli.run("retry", "--by=bench", d.session.String()) },
		viaInspector: func(d *desk) error { return d.sendForm("retry", url.Values{}) },
	}, {
		name: "Edit the last message", after: lookingUp,
		viaGo:   replaceLastTurn,
		viaAGUI: editLastMessage,
	}, {
		name: "See what the model was sent", after: lookingUp,
		viaGo: func(d *desk) error {
			view, err := d.host.View(context.Background(), d.session)
			if err != nil {
				return err
			}
			return errorOf(view.Request(context.Background(), d.turn, 1))
		},
		viaCLI:       func(d *desk) error { return d.cli.run("request", d.session.String()) },
		viaInspector: func(d *desk) error { return d.getPage(fmt.Sprintf("/sessions/%s/turns/%s/steps/1", d.session, d.turn)) },
	}, {
		name: "Open or reload the session", after: lookingUp,
		viaCLI:       func(d *desk) error { return d.cli.run("show", d.session.String()) },
		viaInspector: func(d *desk) error { return d.getPage("/sessions/" + d.session.String()) },
		viaAGUI:      func(d *desk) error { return errorOf(d.chat.run(d.thread, object{"messages": []object{}})) },
	}, {
		name: "List what waits, or the threads", after: lookingUp,
		viaCLI:       func(d *desk) error { return d.cli.run("ls", "--waiting") },
		viaInspector: func(d *desk) error { return d.getPage("/") },
		viaAGUI:      func(d *desk) error { return errorOf(d.chat.request(http.MethodGet, "/agui", nil)) },
	}, {
		name: "Add up the store's usage", after: lookingUp,
		viaGo:        func(d *desk) error { return errorOf(d.host.Usage(context.Background(), host.UsageQuery{By: "tenant"})) },
		viaCLI:       func(d *desk) error { return d.cli.run("usage", "--by", "tenant") },
		viaInspector: func(d *desk) error { return d.getPage("/activity") },
	},
}

func errorOf[T any](_ T, err error) error { return err }

func replaceLastTurn(d *desk) error {
	ctx := context.Background()
	view, err := d.host.View(ctx, d.session)
	if err != nil {
		return err
	}
	replacement, err := view.Replacement(ctx, d.turn)
	if err != nil {
		return err
	}
	return goClient{d.host}.submitAndAwait(ctx, d.session, host.StartTurn{Input: host.Input{Text: string(lookingUp)}, Replaces: replacement})
}

func editLastMessage(d *desk) error {
	edited := object{"id": d.message, "role": "user", "content": lookingUp + " again"}
	return errorOf(d.chat.run(d.thread, object{"messages": []object{edited}}))
}

// measureOperations times each operation through each interface that has it, on both durable stores, with small inputs and with large.
func (s *suite) measureOperations() (err error) {
	cluster, err := s.launchPostgres()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	for _, store := range s.storagesOn(cluster) {
		if !store.isDurable {
			continue
		}
		small, smallErr := s.timeOperations(store.create, s.smallInputs)
		large, largeErr := s.timeOperations(store.create, s.largeInputs)
		if err := errors.Join(smallErr, largeErr, s.stopped()); err != nil {
			return fmt.Errorf("%s: %w", store.name, err)
		}
		for i, op := range operations {
			s.addRow(operationsTable, append([]string{store.name, op.name}, featureCells(small[i], large[i])...)...)
		}
	}
	return nil
}

// timeOperations returns the seconds of each operation through each interface.
func (s *suite) timeOperations(create func() (storage, error), size featureSize) (seconds [][]samples, err error) {
	at, err := create()
	if err != nil {
		return nil, err
	}
	d, err := s.openDesk(at, size)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	for _, op := range operations {
		row := make([]samples, len(operationInterfaces))
		for i, do := range []func(*desk) error{op.viaGo, op.viaCLI, op.viaInspector, op.viaAGUI} {
			if do == nil {
				continue
			}
			if row[i], err = d.timeAfter(op.after, do, s.rounds); err != nil {
				return nil, fmt.Errorf("%s through %s: %w", op.name, operationInterfaces[i], err)
			}
		}
		seconds = append(seconds, row)
	}
	return seconds, nil
}
