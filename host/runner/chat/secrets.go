package chat

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/refold/refold/fold"
)

const (
	keyVariable = "REFOLD_API_KEY"

	// minSecretBytes spares values such as DEBUG=1, whose removal would garble every message.
	minSecretBytes = 4
	maxQuoteBytes  = 1 << 10
)

// secrets are values that must not be repeated. Whatever an endpoint, an MCP
// server or a library says of a failure passes through them.
type secrets []string

func (s secrets) redact(text string) string {
	var forms []string
	for _, secret := range s {
		if len(secret) >= minSecretBytes {
			quoted, _ := json.Marshal(secret)
			forms = append(forms, secret, url.QueryEscape(secret), string(quoted[1:len(quoted)-1]))
		}
	}
	// Longest first, or a secret that starts with another would keep its end.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "[redacted]")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// quote makes foreign text one short, safe line. It cuts last, so that it cannot leave half a secret.
func (s secrets) quote(text string) string {
	return strings.Join(strings.Fields(fold.Clean(s.redact(text), maxQuoteBytes)), " ")
}

// explain returns the safe part of what err says.
func (s secrets) explain(err error) string { return s.quote(withoutLocation(err).Error()) }

// withoutLocation strips the URL, address or path that the standard library puts around a cause.
func withoutLocation(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*exec.Error](err); ok {
		err = e.Err
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		err = e.Err
	}
	return err
}

func urlSecrets(u *url.URL) secrets {
	found := secrets{u.RawQuery}
	if u.User != nil {
		name := u.User.Username()
		password, _ := u.User.Password()
		found = append(found, cmp.Or(password, name), base64.StdEncoding.EncodeToString([]byte(name+":"+password)))
	}
	for _, values := range u.Query() {
		found = append(found, values...)
	}
	return found
}

func (s Server) secrets() secrets {
	var found secrets
	if u, ok := parseHTTPURL(s.URL); ok {
		found = append(urlSecrets(u), s.URL)
	}
	for _, value := range s.Env {
		found = append(found, value)
	}
	for _, value := range s.Headers {
		_, credential, _ := strings.Cut(value, " ") // as in "Bearer TOKEN"
		found = append(found, value, strings.TrimSpace(credential))
	}
	return found
}

var credentialName = regexp.MustCompile(`(?i)key|token|secret|passw|passphrase|auth|credential|cookie|dsn`)

// credentials returns the secrets whose names say that they are. Other settings,
// such as a folder, may rightly be part of a result.
func (s Server) credentials() secrets {
	ordinary := func(name, _ string) bool { return !credentialName.MatchString(name) }
	named := Server{Env: maps.Clone(s.Env), Headers: maps.Clone(s.Headers)}
	maps.DeleteFunc(named.Env, ordinary)
	maps.DeleteFunc(named.Headers, ordinary)
	return named.secrets()
}
