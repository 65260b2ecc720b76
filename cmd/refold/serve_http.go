package main

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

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
func serveWeb(ctx context.Context, a *app, h *host.Host, listener net.Listener, cfg agui.Config) error {
	handler, err := agui.New(h, cfg)
	if err != nil {
		return errors.Join(err, h.Close(ctx))
	}
	a.logger.Info("listening", "url", "http://"+listener.Addr().String()+"/agui")
	return agui.Serve(ctx, h, listener, handler)
}
