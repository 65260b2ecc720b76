package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

type originValue string

func (o *originValue) UnmarshalText(text []byte) error {
	origin, err := agui.ParseOrigin(string(text))
	*o = originValue(origin)
	return err
}

// labelHeaderValue names a label, and the header that holds its value.
type labelHeaderValue struct{ key, header string }

func (l *labelHeaderValue) UnmarshalText(text []byte) error {
	key, header, _ := strings.Cut(string(text), "=")
	*l = labelHeaderValue{strings.TrimSpace(key), http.CanonicalHeaderKey(strings.TrimSpace(header))}
	if !httpguts.ValidHeaderFieldName(l.header) {
		return errors.New("must be KEY=HEADER, such as tenant=X-Tenant")
	}
	if l.header == "Authorization" {
		return errors.New("cannot be the Authorization header, since labels are stored and shown")
	}
	return host.Labels{l.key: ""}.Validate()
}

// labelsFromHeaders returns the labels that a trusted proxy has given a caller, once authenticate has let it in.
func labelsFromHeaders(headers []labelHeaderValue, authenticate func(*http.Request) (host.Labels, error)) func(*http.Request) (host.Labels, error) {
	return func(r *http.Request) (host.Labels, error) {
		if _, err := authenticate(r); err != nil {
			return nil, err
		}
		labels := host.Labels{}
		for _, label := range headers {
			// With two values, the proxy has added its own to one that the caller chose.
			values := r.Header.Values(label.header)
			if len(values) != 1 || values[0] == "" {
				return nil, fmt.Errorf("the header %s must be sent, once and with a value", label.header)
			}
			labels[label.key] = values[0]
		}
		return labels, nil
	}
}

// webConfig returns the AG-UI handler's configuration, which is zero unless serve listens on HTTP.
func (c *serveCmd) webConfig(a *app) (agui.Config, error) {
	if c.Listen.web == "" && len(c.LabelHeader) > 0 {
		return agui.Config{}, usageError("--label-header needs --listen http://…, since no other client sends headers")
	}
	if c.Listen.web == "" {
		return agui.Config{}, nil
	}
	for i, label := range c.LabelHeader {
		if slices.ContainsFunc(c.LabelHeader[:i], func(earlier labelHeaderValue) bool { return earlier.key == label.key }) {
			return agui.Config{}, usageError("--label-header gives the label %q twice", label.key)
		}
	}
	token := strings.TrimSpace(os.Getenv("REFOLD_HTTP_TOKEN"))
	if token == "" {
		return agui.Config{}, configError("--listen http://… needs REFOLD_HTTP_TOKEN: set it to a long random value, which clients send as a bearer token")
	}
	cfg := agui.Config{Labels: labelsFromHeaders(c.LabelHeader, agui.BearerToken(token)), Logger: a.logger}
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
