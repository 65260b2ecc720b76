// Oncall is a platform team's on-call agent, built on Refold. An alert opens an incident. The agent reads the
// logs, has CI test the last release, rolls back, waits, and gives a verdict. It has no table or timer of its own.
//
// Read agent.go and then routes.go. README.md walks through them.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log"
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
	listen       = flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	store        = flag.String("store", "oncall-data", "a directory, or a postgres:// URL; several replicas can share either")
	modelURL     = flag.String("base-url", "", "a chat-completions endpoint, whose key is REFOLD_API_KEY (default: a scripted model)")
	modelName    = flag.String("model", "", "the model to call there")
	fallbackURL  = flag.String("fallback-url", "", "the endpoint for when that is down, whose key is FALLBACK_API_KEY (default: a scripted model)")
	fallbackName = flag.String("fallback-model", "", "the model to call there")
	demo         = flag.Bool("demo", false, "open two incidents to look at in the inspector; ONCALL_TOKEN may then be unset")
)

func main() {
	flag.Parse()
	var p platform = offlinePlatform{}
	if *demo {
		p = demoPlatform{}
	}
	if err := run(p); err != nil {
		log.Fatal(err)
	}
}

func modelAt(url, name, keyVariable string) agent.Model {
	if url == "" {
		return agenttest.Model(offlineModel)
	}
	return openai.Chat(openai.Config{URL: url, Model: name, Key: os.Getenv(keyVariable)})
}

func hostConfig(model agent.Model, p platform) host.Config {
	return host.Config{
		NewRunner: oncallAgent(model, p).New,
		Approval:  host.Policy{Allow: []string{"query_logs", "run_ci", "roll_back", "pause"}}, // but see AskIf
		Pool:      "oncall",
		Sinks:     map[string]host.Sink{"chat": tools{p}.tellTheTeam},
	}
}

// run serves until a signal comes, and then leaves every incident for the next host.
func run(p platform) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	token := os.Getenv("ONCALL_TOKEN")
	if token == "" && *demo {
		token = rand.Text()
	}
	if token == "" {
		return errors.New("set ONCALL_TOKEN to a long random value, which callers send as a bearer token")
	}
	config := hostConfig(agent.Fallback(modelAt(*modelURL, *modelName, "REFOLD_API_KEY"), modelAt(*fallbackURL, *fallbackName, "FALLBACK_API_KEY")), p)
	if strings.Contains(*store, "://") {
		database, err := postgres.Connect(ctx, *store, postgres.Options{})
		if err != nil {
			return err
		}
		defer func() { _ = database.Close() }()
		config.Store = database
	} else if config.Store, err = disk.New(*store, disk.Options{}); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	h, err := host.New(config)
	if err != nil {
		return err
	}
	handler, err := withInspector(h, routes(h, token), listener.Addr(), os.Stdout)
	if err == nil && *demo {
		err = raiseDemoAlerts(ctx, h)
	}
	if err != nil {
		return errors.Join(err, h.Close(ctx))
	}
	log.Printf("listening on http://%s", listener.Addr())
	return agui.Serve(ctx, h, listener, handler)
}
