package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
)

type uiCmd struct {
	Listen   listenValue `placeholder:"http://HOST:PORT" help:"Where to serve. Default: http://127.0.0.1:8770."`
	By       string      `placeholder:"NAME" help:"Who decides, for the log. Default: your user name."`
	ReadOnly bool        `help:"Show no buttons, and refuse every action."`
}

func (*uiCmd) Help() string {
	return "It prints a link, and whoever has that can see and decide everything in the store. It runs no turn, and works beside a live host.\n\n" +
		"Example:\n\n\trefold ui --store postgres://refold@db/agents"
}

func (c *uiCmd) Run(ctx context.Context, a *app) error {
	if c.Listen.socket != "" {
		return usageError("a browser cannot open a socket: give --listen http://HOST:PORT")
	}
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return err
	}
	site, err := listenForInspector(ctx, cmp.Or(c.Listen.web, "127.0.0.1:8770"), "--listen")
	if err != nil {
		return err
	}
	defer site.close()
	link, err := site.serve(a, st.Host, inspect.Viewer{Name: cmp.Or(c.By, userName()), MayAct: !c.ReadOnly})
	if err != nil {
		return err
	}
	a.printf("%s\n", link)
	a.notef("the inspector shows %s: open the link, and keep it to yourself", st.store.Dir())
	<-ctx.Done()
	return st.Close(context.WithoutCancel(ctx))
}

// inspectorSite is where the inspector is served. It listens before there is a host, since that can fail.
type inspectorSite struct {
	listener net.Listener
	name     string // of the machine, as the user gave it
	server   http.Server
}

func listenForInspector(ctx context.Context, address, flag string) (*inspectorSite, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, configError("cannot serve the inspector: %w; choose another %s", err, flag)
	}
	name, _, _ := net.SplitHostPort(address)
	return &inspectorSite{listener: listener, name: name, server: http.Server{ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}}, nil
}

// serve starts to serve whoever has the link that it returns, as viewer.
func (s *inspectorSite) serve(a *app, h *host.Host, viewer inspect.Viewer) (link string, err error) {
	inspector, err := inspect.New(h, inspect.Config{Logger: a.logger, Viewer: func(*http.Request) (inspect.Viewer, error) { return viewer, nil }})
	if err != nil {
		return "", err
	}
	if address, ok := s.listener.Addr().(*net.TCPAddr); ok && !address.IP.IsLoopback() {
		a.logger.Warn("the inspector's token and pages cross the network unencrypted: prefer loopback and an SSH tunnel", "address", address.String())
	}
	s.server.Handler, link = inspect.BehindLink(inspector, s.listener.Addr(), "/", s.name)
	go func() {
		if err := s.server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			a.logger.Error("the inspector has stopped", "error", err)
		}
	}()
	return link, nil
}

func (s *inspectorSite) close() {
	_ = s.server.Close()
	_ = s.listener.Close() // The server has not taken it over if it never served.
}
