// Package endpoint is what the model APIs have in common: HTTP requests and
// their limits, event streams, the classes of failure, and the list of models.
package endpoint

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/secret"
)

const (
	// maxResponseBytes bounds one response, and so the memory that a server can take.
	maxResponseBytes = fold.MaxTextBytes
	maxErrorBytes    = 64 << 10
	maxRedirects     = 5
)

// sharedTransport is [http.DefaultTransport] with room for a connection for each turn that a busy
// host runs at once. The default keeps two, and so opens a new one for nearly every call.
// Each connection holds its buffers throughout a reply. They need room only for headers and for one event.
var sharedTransport = &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
	ForceAttemptHTTP2:   true,
	MaxIdleConnsPerHost: 4096,
	IdleConnTimeout:     90 * time.Second,
	TLSHandshakeTimeout: 10 * time.Second,
	ReadBufferSize:      readBytes,
	WriteBufferSize:     1 << 10,
}

// Config has the fields of each API's own Config, which documents them.
type Config struct {
	URL               string
	Key               string
	Model             string
	Header            http.Header
	FailIfUnreachable bool
	Transport         http.RoundTripper
	Logger            *slog.Logger
}

// Validate reports why no request could be made with c.
func (c Config) Validate() error {
	_, err := c.baseURL()
	return err
}

func (c Config) baseURL() (*url.URL, error) {
	base, err := url.Parse(strings.TrimSpace(c.URL))
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Hostname() == "" {
		return nil, errors.New("the model's URL (--base-url) must be an http or https URL, such as http://localhost:8080/v1")
	}
	if strings.ContainsFunc(strings.TrimSpace(c.Key), unicode.IsControl) {
		return nil, errors.New("the model's key (REFOLD_API_KEY) holds a control character: set it to the key alone")
	}
	for name, values := range c.Header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			// Neither is quoted, since a mistake may have put the secret in either.
			return nil, errors.New("one of the model's headers (--header) has a character that HTTP does not allow there")
		}
	}
	return base, nil
}

// API is what a [Client] needs to know about a wire format.
type API struct {
	Name string // as in [agent.ModelInfo]
	// Path is where a model is called, below the base URL.
	Path string
	// Version, if set, is the last segment of the base URL. It is added to a URL that lacks it.
	Version string
	// Header returns the headers of every request. The key may be empty.
	Header func(key string) http.Header
	// Quirks are the ways in which this API's servers are known to differ.
	Quirks []*Quirk
}

// Client calls one server in one API. It is safe for concurrent use.
type Client struct {
	api       API
	model     string
	base      *url.URL
	configErr error // why the configuration cannot be used; base is then nil
	header    http.Header
	http      *http.Client
	secrets   secret.Set
	logger    *slog.Logger
	account   string

	failIfUnreachable bool
	hasAnswered       atomic.Bool

	refusedTools refusedTools
	quirks       quirkMemory
	limits       limitCache
}

// New contacts nothing. If cfg is not valid, every request fails with the reason.
func New(api API, cfg Config) *Client {
	base, err := cfg.baseURL()
	if err == nil && !strings.HasSuffix(strings.TrimRight(base.Path, "/"), api.Version) {
		base = base.JoinPath(api.Version)
	}
	key := strings.TrimSpace(cfg.Key)
	header := api.Header(key)
	header.Set("User-Agent", "refold")
	secrets := secret.Join(secret.Values(key), secret.URL(cfg.URL))
	for name, values := range cfg.Header {
		header[http.CanonicalHeaderKey(name)] = slices.Clone(values)
		for _, value := range values {
			secrets = secret.Join(secrets, secret.Setting(name, value))
		}
	}
	return &Client{
		api:       api,
		model:     cfg.Model,
		base:      base,
		configErr: err,
		header:    header,
		http:      &http.Client{Transport: cmp.Or[http.RoundTripper](cfg.Transport, sharedTransport), CheckRedirect: stayOnOrigin},
		secrets:   secrets,
		account:   fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, cfg.URL, header))),

		failIfUnreachable: cfg.FailIfUnreachable,

		logger: cmp.Or(cfg.Logger, slog.Default()),
	}
}

// Info implements that method of [agent.Model].
func (c *Client) Info() agent.ModelInfo {
	return agent.ModelInfo{API: c.api.Name, Name: c.model, Account: c.account, Secrets: c.secrets}
}

// stayOnOrigin follows a redirect only within one scheme, host and port. Any
// other would get the conversation, and perhaps the credentials too.
func stayOnOrigin(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	if next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// newRequest returns a request, without a body, for a path below the base URL.
func (c *Client) newRequest(ctx context.Context, method, path string) (*http.Request, error) {
	if c.configErr != nil {
		return nil, misconfigured(c.configErr.Error())
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base.JoinPath(path).String(), nil)
	if err != nil {
		return nil, misconfigured("cannot call the model: " + c.secrets.Explain(err))
	}
	request.Header = c.header.Clone()
	request.Host = cmp.Or(c.header.Get("Host"), request.Host) // net/http sends this field, and not the header
	return request, nil
}

// send returns the body of a successful response. Its error is a [*serverFailure] if the server answered.
func (c *Client) send(request *http.Request) (io.ReadCloser, error) {
	response, err := c.http.Do(request)
	switch {
	case err != nil && c.failIfUnreachable && !c.hasAnswered.Load():
		return nil, Permanent("cannot reach the model endpoint: %s: check the URL (--base-url), and that its server is running", c.secrets.Explain(err))
	case err != nil:
		return nil, Transient("cannot reach the model endpoint: %s", c.secrets.Explain(err))
	}
	c.hasAnswered.Store(true)
	if response.StatusCode >= http.StatusMultipleChoices {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough without it
		_ = response.Body.Close()
		return nil, httpFailure(response, body)
	}
	return http.MaxBytesReader(nil, response.Body, maxResponseBytes), nil
}
