package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
)

// withInspector adds the inspector to a service, and prints to out the link that lets the engineer on call in.
func withInspector(h *host.Host, service http.Handler, address net.Addr, out io.Writer) (http.Handler, error) {
	inspector, err := inspect.New(h, inspect.Config{
		Viewer: func(*http.Request) (inspect.Viewer, error) { return inspect.Viewer{Name: "on call", MayAct: true}, nil },
	})
	if err != nil {
		return nil, err
	}
	guarded, link := inspect.BehindLink(http.StripPrefix("/inspect", inspector), address, "/inspect/")
	fmt.Fprintln(out, link)
	mux := http.NewServeMux()
	mux.Handle("/", service)
	mux.Handle("/inspect/", guarded)
	return mux, nil
}

// demoPlatform has a CI that passes at once, so that an incident runs until it needs a person.
type demoPlatform struct{ offlinePlatform }

func (demoPlatform) startJob(ctx context.Context, session, key host.ID, _ target) error {
	return takeJobResult(ctx, host.FromContext(ctx), jobResult{Session: session, Key: key, Result: "passed"})
}

// raiseDemoAlerts opens an incident that the agent handles alone, and one whose rollback waits for approval.
func raiseDemoAlerts(ctx context.Context, h *host.Host) error {
	for _, of := range []target{{"search", "staging"}, {"checkout", "production"}} {
		a := alert{Tenant: "north", Incident: "demo " + of.Service, ID: "demo", Text: "5% of requests fail.", target: of}
		if err := takeAlert(ctx, h, a); err != nil {
			return err
		}
	}
	return nil
}
