package main

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/refold/refold/host/msp"
)

// listenValue is where serve listens. At most one of its fields is set.
type listenValue struct {
	socket pathValue
	web    string // HOST:PORT
}

func (l *listenValue) UnmarshalText(text []byte) error {
	if *l != (listenValue{}) {
		return errors.New("is given twice, and a server listens at one address: start another on the same store, which then shares its sessions")
	}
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

// open returns the listener, or nil if serve is to use stdio.
func (l listenValue) open(ctx context.Context) (net.Listener, error) {
	switch {
	case l.socket != "":
		listener, err := msp.ListenUnix(ctx, string(l.socket))
		if err != nil {
			return nil, exitCodeError{exitConfig, err}
		}
		return listener, nil
	case l.web != "":
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", l.web)
		if err != nil {
			return nil, configError("cannot serve HTTP: %w; choose another --listen", err)
		}
		return listener, nil
	}
	return nil, nil
}
