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

// startDemo has some customers write in, and prints to out a link to the inspector. For whoever opens that, the handler that it returns plays the proxy.
func startDemo(ctx context.Context, h *host.Host, service http.Handler, address net.Addr, out io.Writer) (http.Handler, error) {
	for _, chat := range []struct{ customer, text string }{
		{"c-1042", "Where are my orders A1 and A2?"},
		{"c-1042", "The kettle of order A1 came broken. I want a refund."},
		{"c-2077", "Please refund B1, since the toaster smokes."},
	} {
		start := host.StartOptions{Labels: host.Labels{"tenant": "north", "customer": chat.customer}}
		start.Command = host.CommandID("demo", chat.text) // so that a restart makes no second one
		session, err := h.Create(ctx, start)
		if err == nil {
			_, err = h.Submit(ctx, session, host.CommandID("demo prompt"), host.StartTurn{Input: host.Input{Text: chat.text}})
		}
		if err != nil {
			return nil, err
		}
	}
	asStaff, link := inspect.BehindLink(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("X-Tenant", "north")
		r.Header.Set("X-Staff", "demo")
		service.ServeHTTP(w, r)
	}), address, "/inspect/")
	fmt.Fprintln(out, link)
	mux := http.NewServeMux()
	mux.Handle("/", service)
	mux.Handle("/inspect/", asStaff)
	return mux, nil
}
