// Helpdesk is a support service built on Refold. Customers chat with an agent, and staff approve its
// refunds. It trusts a proxy in front of it to sign people in and to set the headers X-Tenant
// and either X-Customer or X-Staff.
//
// Read main.go, routes.go and then tools.go. README.md walks through them.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/openai"
)

var (
	listen    = flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	store     = flag.String("store", "helpdesk-data", "a directory, or a postgres:// URL that several replicas share")
	modelURL  = flag.String("base-url", "", "a chat-completions endpoint, whose key is REFOLD_API_KEY (default: a scripted model)")
	modelName = flag.String("model", "", "the model to call there")
	demo      = flag.Bool("demo", false, "start some conversations, and print a link to the inspector that needs no proxy")
)

func main() {
	flag.Parse()
	if err := run(logPayment); err != nil {
		log.Fatal(err)
	}
}

// run serves until a signal comes. It then lets running calls end, and leaves every turn for the next host.
func run(pay payments) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var model agent.Model = agenttest.Model(offlineModel)
	if *modelURL != "" {
		model = openai.Chat(openai.Config{URL: *modelURL, Key: os.Getenv("REFOLD_API_KEY"), Model: *modelName})
	}
	config := host.Config{
		NewRunner: supportAgent(model, pay).New,
		Approval:  host.Policy{Allow: []string{"lookup_order", "read_policy"}}, // any other tool waits for a person
		Pool:      "helpdesk",                                                  // each replica carries on the turns of one that has stopped
		Logger:    slog.Default(),
	}
	if strings.Contains(*store, "://") {
		database, err := postgres.Connect(ctx, *store, postgres.Options{})
		if err != nil {
			return err
		}
		defer func() { _ = database.Close() }()
		config.Store = database
	} else {
		config.Store, err = disk.New(*store, disk.Options{})
		if err != nil {
			return err
		}
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	h, err := host.New(config)
	if err != nil {
		return err
	}
	handler, err := routes(h)
	if err == nil && *demo {
		handler, err = startDemo(ctx, h, handler, listener.Addr(), os.Stdout)
	}
	if err != nil {
		return errors.Join(err, h.Close(ctx))
	}
	log.Printf("listening on http://%s", listener.Addr())
	return agui.Serve(ctx, h, listener, handler)
}
