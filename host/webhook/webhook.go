// Package webhook is a [host.Sink] that posts each event to a URL, signed as Standard Webhooks (standardwebhooks.com) specifies.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent/secret"
)

const (
	defaultTimeout = 15 * time.Second
	// maxRetryAfter keeps a receiver's mistake from costing an event its three days.
	maxRetryAfter = time.Hour
	// maxConnections bounds the requests that a backlog of many sessions makes at once.
	maxConnections = 64

	secretPrefix = "whsec_"
	minKeyBytes  = 24
)

// Config says where events are posted. URL and Secret are required.
type Config struct {
	URL string
	// Secret is "whsec_" and then at least 24 random bytes in base64. To change it with no
	// gap, give the old and the new with a space between them: each request is then signed with both.
	Secret string
	// Timeout bounds one request. Default: 15 seconds.
	Timeout time.Duration
	// Transport makes the requests. Default: one like [http.DefaultTransport].
	Transport http.RoundTripper
}

// Secrets returns the secret and the URL's credentials, for an agent to keep out of its tools' results.
func (c Config) Secrets() secret.Set {
	keys := strings.Fields(strings.ReplaceAll(c.Secret, secretPrefix, ""))
	return secret.Join(secret.Values(keys...), secret.Setting("webhook", c.URL), secret.URL(c.URL))
}

// Payload is the body of a request.
type Payload struct {
	Type      host.Topic `json:"type"`
	Timestamp time.Time  `json:"timestamp"` // when the event was logged
	Data      Data       `json:"data"`
}

// Data is a [host.Delivery].
type Data struct {
	Session  host.ID     `json:"sessionId"`
	Parent   host.ID     `json:"parentId,omitzero"`
	Turn     host.ID     `json:"turnId,omitzero"`
	ThreadID string      `json:"threadId,omitzero"`
	Labels   host.Labels `json:"labels,omitempty"`
	Answer   string      `json:"answer,omitzero"`
	// Event is the logged event, as an export has it.
	Event json.RawMessage `json:"event"`
}

// New returns the sink. Only a 2xx status counts as a delivery, and no redirect is followed.
// None of its errors, and none of the sink's, holds the secret or the URL.
func New(c Config) (host.Sink, error) {
	target, err := url.Parse(strings.TrimSpace(c.URL))
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, &host.InvalidError{Field: "a webhook's URL", Problem: "must be an http or https URL"}
	}
	signers, err := signersOf(c.Secret)
	if err != nil {
		return nil, err
	}
	if c.Transport == nil {
		c.Transport = &http.Transport{
			Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true,
			MaxConnsPerHost: maxConnections, MaxIdleConnsPerHost: maxConnections, IdleConnTimeout: time.Minute,
		}
	}
	client := &http.Client{
		Transport: c.Transport, Timeout: cmp.Or(max(0, c.Timeout), defaultTimeout),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return (&sender{url: target.String(), signers: signers, client: client, secrets: c.Secrets()}).send, nil
}

func signersOf(secrets string) (signers []*standardwebhooks.Webhook, err error) {
	malformed := &host.InvalidError{
		Field:   "a webhook's secret",
		Problem: fmt.Sprintf("must be %s and then at least %d random bytes in base64, as from: echo %[1]s$(openssl rand -base64 32)", secretPrefix, minKeyBytes),
	}
	for text := range strings.FieldsSeq(secrets) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, secretPrefix))
		if err != nil || len(key) < minKeyBytes {
			return nil, malformed
		}
		signer, err := standardwebhooks.NewWebhookRaw(key)
		if err != nil {
			return nil, err
		}
		signers = append(signers, signer)
	}
	if len(signers) == 0 {
		return nil, malformed
	}
	return signers, nil
}

type sender struct {
	url     string
	signers []*standardwebhooks.Webhook
	client  *http.Client
	secrets secret.Set
}

func (s *sender) send(ctx context.Context, d host.Delivery) error {
	request, err := s.newRequest(ctx, d)
	var response *http.Response
	if err == nil {
		response, err = s.client.Do(request)
	}
	if err != nil {
		return failure("the webhook gave no answer: " + s.secrets.Explain(err))
	}
	defer func() { _ = response.Body.Close() }()
	const maxUnreadBytes = 4 << 10
	_, _ = io.CopyN(io.Discard, response.Body, maxUnreadBytes) // A short body is read only so that the connection can be used again.
	switch response.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return failure(fmt.Sprintf("the webhook answered HTTP %d, and no redirect is followed: configure its new URL", response.StatusCode))
	}
	return host.RetryAfter(statedDelay(response.Header), failure(fmt.Sprintf("the webhook answered HTTP %d", response.StatusCode)))
}

// failure holds no secret and no user's text, so a host may log it.
type failure string

func (f failure) Error() string        { return string(f) }
func (f failure) LogValue() slog.Value { return slog.StringValue(string(f)) }

func (s *sender) newRequest(ctx context.Context, d host.Delivery) (*http.Request, error) {
	body, err := bodyOf(d)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	id, now := d.ID.String(), time.Now()
	signatures := make([]string, len(s.signers))
	for i, signer := range s.signers {
		if signatures[i], err = signer.Sign(id, now, body); err != nil {
			return nil, err
		}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return request, nil
}

func bodyOf(d host.Delivery) ([]byte, error) {
	fact, err := json.Marshal(d.Fact)
	if err != nil {
		return nil, err
	}
	return json.Marshal(Payload{Type: d.Topic, Timestamp: d.Time.UTC(), Data: Data{
		Session: d.Session, Parent: d.Parent, Turn: d.Turn, ThreadID: d.ThreadID, Labels: d.Labels, Answer: d.Result.Answer, Event: fact,
	}})
}

// statedDelay reads Retry-After, which is a date or a number of seconds. Anything else is zero.
func statedDelay(header http.Header) time.Duration {
	stated := header.Get("Retry-After")
	delay, _ := time.ParseDuration(stated + "s")
	if date, err := http.ParseTime(stated); err == nil {
		delay = time.Until(date)
	}
	return min(max(0, delay), maxRetryAfter)
}
