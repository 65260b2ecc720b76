package main

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

// listenValue is where serve listens. At most one of its fields is set.
type listenValue struct {
	socket pathValue
	web    string // HOST:PORT
}

func (l *listenValue) UnmarshalText(text []byte) error {
	*l = listenValue{}
	if path, isSocket := strings.CutPrefix(string(text), "unix:"); isSocket && path != "" {
		return l.socket.UnmarshalText([]byte(path))
	}
	invalid := errors.New("must be unix:PATH, or http://HOST:PORT such as http://127.0.0.1:8700")
	u, err := url.Parse(strings.TrimSuffix(string(text), "/"))
	if err != nil {
		return invalid
	}
	if u.Scheme == "https" {
		return errors.New("cannot be https: listen on http://HOST:PORT, behind a proxy that has the certificate")
	}
	_, portErr := strconv.ParseUint(u.Port(), 10, 16)
	hasOnlyHost := *u == url.URL{Scheme: "http", Host: u.Host}
	if portErr != nil || u.Hostname() == "" || !hasOnlyHost {
		return invalid
	}
	l.web = u.Host
	return nil
}

type originValue string

func (o *originValue) UnmarshalText(text []byte) error {
	origin, err := agui.ParseOrigin(string(text))
	*o = originValue(origin)
	return err
}

// webConfig returns the AG-UI handler's configuration, which is zero unless serve listens on HTTP.
func (c *serveCmd) webConfig(a *app) (agui.Config, error) {
	if c.Listen.web == "" {
		return agui.Config{}, nil
	}
	token := strings.TrimSpace(os.Getenv("REFOLD_HTTP_TOKEN"))
	if token == "" {
		return agui.Config{}, configError("--listen http://… needs REFOLD_HTTP_TOKEN: set it to a long random value, which clients send as a bearer token")
	}
	cfg := agui.Config{Labels: agui.BearerToken(token), Logger: a.logger}
	for _, origin := range c.AllowOrigin {
		cfg.AllowedOrigins = append(cfg.AllowedOrigins, string(origin))
	}
	return cfg, nil
}

// serveWeb serves AG-UI until ctx ends. It closes h.
func serveWeb(ctx context.Context, a *app, h *host.Host, address string, cfg agui.Config) error {
	handler, err := agui.New(h, cfg)
	if err != nil {
		return errors.Join(err, h.Close(ctx))
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		// A host of a pool may have adopted turns already, and must hand them over.
		return errors.Join(configError("cannot serve HTTP: %w; choose another --listen", err), h.Close(ctx))
	}
	a.logger.Info("listening", "url", "http://"+listener.Addr().String()+"/agui")
	return agui.Serve(ctx, h, listener, handler)
}
