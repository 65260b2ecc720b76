package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
	"github.com/refold/refold/host/metrics"
	"github.com/refold/refold/host/msp"
)

type serveCmd struct {
	Listen      listenValue        `setting:"" placeholder:"ADDRESS" help:"Serve many clients instead of one on stdio. unix:PATH is a socket that only you can open. http://HOST:PORT serves AG-UI to callers that have the token in REFOLD_HTTP_TOKEN."`
	AllowOrigin []originValue      `setting:"" placeholder:"ORIGIN" help:"Web pages that may call --listen http://…, such as https://app.example.com. Default: none."`
	LabelHeader []labelHeaderValue `setting:"" placeholder:"KEY=HEADER" help:"Give each caller of --listen http://… its own threads, labelled with a header that your proxy sets, such as tenant=X-Tenant. A request without it is refused."`
	MetricsAddr addressValue       `setting:"" placeholder:"[HOST:]PORT" help:"Serve Prometheus metrics at /metrics. A bare port binds loopback."`
	UIAddr      addressValue       `setting:"" name:"ui-addr" placeholder:"[HOST:]PORT" help:"Serve the inspector, and print its link on stderr. A bare port binds loopback."`
	IdleTimeout durationValue      `setting:"" default:"5m" help:"Unload a session that has had no subscriber and no work for this long. 0 is never."`
	Pool        string             `setting:"" placeholder:"NAME" help:"Join the hosts of this name, which have the same model and tools. Each carries on the turns that another leaves unfinished. Default with --listen: the hosts that have the same config, MCP and instructions files."`
	Adopt       []string           `setting:"" placeholder:"POOL" help:"Also carry on the turns of this pool, as after a rename. Can be repeated."`
	engineFlags
}

func (*serveCmd) Help() string {
	return "It drains and exits when stdin ends, or on SIGINT, SIGTERM or SIGHUP.\n\nExamples:\n\n\trefold serve --listen unix:refold.sock --metrics-addr 9464\n\tREFOLD_HTTP_TOKEN=… refold serve --listen http://127.0.0.1:8700"
}

func (c *serveCmd) Run(ctx context.Context, a *app) error {
	if c.NoSessionLog && c.Listen.socket != "" {
		return usageError("--listen unix:PATH makes a socket file, and --no-session-log writes nothing: drop one of them")
	}
	joinsPool := c.Pool != "" || len(c.Adopt) > 0
	if c.NoSessionLog && joinsPool {
		return usageError("--pool and --adopt share stored turns, and --no-session-log stores nothing: drop one of them")
	}
	web, err := c.webConfig(a)
	if err != nil {
		return err
	}
	if c.Listen != (listenValue{}) || joinsPool {
		c.useServiceDefaults()
	}
	surviveClosedPipes()
	var m *metrics.Metrics
	registry := prometheus.NewRegistry()
	if c.MetricsAddr != "" {
		m = metrics.New(registry)
	}
	cfg, opts, err := c.fullConfig(a, m)
	if err != nil {
		return err
	}
	if err := prepareStore(ctx, cfg.Store); err != nil {
		return err
	}

	// All that can fail comes before the host, because a host of a pool starts to run turns at once.
	if m != nil {
		server, err := serveMetrics(ctx, a, c.MetricsAddr, registry)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	var site *inspectorSite
	if c.UIAddr != "" {
		if site, err = listenForInspector(ctx, string(c.UIAddr), "--ui-addr"); err != nil {
			return err
		}
		defer site.close()
	}
	listener, err := c.Listen.open(ctx)
	if err != nil {
		return err
	}
	if listener != nil {
		defer func() { _ = listener.Close() }()
	}
	cfg.IdleTimeout = c.IdleTimeout.forConfig()
	cfg.Pool, cfg.Adopts = c.Pool, c.Adopt
	if c.Pool == "" && c.Listen != (listenValue{}) && cfg.Interrupted == host.Continue {
		cfg.Pool = unnamedPool(a.flags.ConfigFile, c.MCPConfig, c.Instructions)
	}
	h, err := a.newHost(cfg)
	if err != nil {
		return err
	}
	if m != nil {
		m.Host(h)
	}
	if site != nil {
		link, err := site.serve(a, h, inspect.Viewer{Name: userName(), MayAct: true})
		if err != nil {
			return errors.Join(err, h.Close(ctx))
		}
		a.notef("the inspector is at %s", link)
	}

	switch {
	case c.Listen.web != "":
		return serveWeb(ctx, a, h, listener, web)
	case c.Listen.socket != "":
		a.logger.Info("listening", "socket", listener.Addr().String())
		return msp.ServeListener(ctx, h, listener, opts)
	}
	return msp.Serve(ctx, h, os.Stdin, os.Stdout, opts)
}

// unnamedPool returns the pool of a service that is set up by the given files. Their paths tell it from others, and their text may change.
func unnamedPool(files ...pathValue) string {
	identity := []string{"refold serve"}
	for _, file := range files {
		path := string(file)
		if absolute, err := filepath.Abs(path); path != "" && err == nil {
			path = absolute
		}
		identity = append(identity, path)
	}
	return host.UnnamedPool(identity...)
}

func serveMetrics(ctx context.Context, a *app, address addressValue, registry *prometheus.Registry) (*http.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", string(address))
	if err != nil {
		return nil, configError("cannot serve metrics: %w; choose another --metrics-addr", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	a.logger.Info("serving metrics", "address", listener.Addr().String())
	return server, nil
}
