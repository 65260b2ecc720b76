package webhook_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/host/webhook"
)

var (
	oldKey, newKey       = base64Of("a made-up key, the old, 7Hq2Zx9"), base64Of("a made-up key, the new, 3Kv8Wd1")
	oldSecret, newSecret = "whsec_" + oldKey, "whsec_" + newKey
	ended                = host.Delivery{ID: host.NewID(), Topic: host.TopicTurnEnded, Fact: &host.TurnEnded{}}
)

func base64Of(key string) string { return base64.StdEncoding.EncodeToString([]byte(key)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(t *testing.T, handle http.HandlerFunc) string {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// runTurn runs a turn on a new host that has the webhook.
func runTurn(t *testing.T, config webhook.Config) (session, turn host.ID) {
	h := must(host.New(host.Config{
		Store: ring.New(16 << 20), NewRunner: echo.New, Logger: slog.New(slog.DiscardHandler),
		Sinks: map[string]host.Sink{"webhook": must(webhook.New(config))},
	}))
	t.Cleanup(func() { _ = h.Close(context.Background()) })
	session = must(h.Create(t.Context(), host.StartOptions{Labels: host.Labels{"tenant": "north"}}))
	return session, must(h.Submit(t.Context(), session, host.NewID(), host.StartTurn{Input: host.Input{Text: "hello"}})).Subject
}

func TestAReceiverCanVerifyAnEventWithEitherSecret(t *testing.T) {
	heard := make(chan webhook.Payload, 1)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		for _, secret := range []string{oldSecret, newSecret} {
			if err := must(standardwebhooks.NewWebhook(secret)).Verify(body, r.Header); err != nil {
				t.Error(err)
			}
		}
		var payload webhook.Payload
		if err := json.Unmarshal(body, &payload); err != nil {
			t.Error(err)
		}
		heard <- payload
		w.WriteHeader(http.StatusNoContent)
	})
	session, turn := runTurn(t, webhook.Config{URL: url, Secret: oldSecret + " " + newSecret + "\r\n"})
	got := <-heard
	if d := got.Data; got.Type != "turn.ended" || got.Timestamp.IsZero() || d.Session != session || d.Turn != turn || d.Labels["tenant"] != "north" ||
		!strings.Contains(d.Answer, "hello") || !strings.Contains(string(d.Event), `"terminal":"completed"`) {
		t.Fatalf("the payload is %+v, with the event %s", got, d.Event)
	}
}

// inMemory serves requests with no socket, so that a test's clock can skip ahead.
type inMemory http.HandlerFunc

func (handle inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	handle(recorder, r)
	return recorder.Result(), r.Context().Err()
}

func TestAFailureIsRetriedUnderTheSameID(t *testing.T) {
	failures := map[string]struct {
		answer http.HandlerFunc
		delay  time.Duration
	}{
		"an error": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }, 0},
		"silence":  {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, 15 * time.Second},
		"a stated delay": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "120")
			w.WriteHeader(http.StatusTooManyRequests)
		}, 2 * time.Minute},
		"a date too far off": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", time.Now().AddDate(1, 0, 0).UTC().Format(http.TimeFormat))
			w.WriteHeader(http.StatusServiceUnavailable)
		}, time.Hour},
	}
	for name, failure := range failures {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var ids []string
				var first sync.Once
				began, retried := time.Now(), make(chan struct{})
				runTurn(t, webhook.Config{URL: "http://receiver.test", Secret: newSecret, Transport: inMemory(func(w http.ResponseWriter, r *http.Request) {
					if ids = append(ids, r.Header.Get("webhook-id")); len(ids) == 2 {
						close(retried)
					}
					first.Do(func() { failure.answer(w, r) })
				})})
				<-retried
				if took := time.Since(began); ids[0] != ids[1] || took < failure.delay || took > failure.delay+time.Second {
					t.Fatalf("got the ids %q, %v apart; want one id, %v apart", ids, took, failure.delay)
				}
			})
		})
	}
}

func TestNoRedirectIsFollowed(t *testing.T) {
	var followed atomic.Bool
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { followed.Store(true) })
	for _, status := range []int{http.StatusFound, http.StatusTemporaryRedirect} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere, status) })
		if err := must(webhook.New(webhook.Config{URL: url, Secret: newSecret}))(t.Context(), ended); err == nil || followed.Load() {
			t.Fatalf("HTTP %d gave %v, and was followed: %t", status, err, followed.Load())
		}
	}
}

func TestCredentialsAreSentAndNeverShown(t *testing.T) {
	const password, token = "pw-8Fz3kQ91xLm", "T0k3n9ZxQ4vB7nM2pL5sD8fG"
	var authorized atomic.Bool
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, given, _ := r.BasicAuth()
		authorized.Store(given == password)
		panic(http.ErrAbortHandler)
	})
	config := webhook.Config{URL: strings.Replace(url, "//", "//hook:"+password+"@", 1) + "/in/" + token, Secret: newSecret}
	err := must(webhook.New(config))(t.Context(), ended)
	if err == nil || !authorized.Load() {
		t.Fatalf("got %v, and the password was sent: %t", err, authorized.Load())
	}
	shown := err.Error() + config.Secrets().Redact(config.URL+" "+config.Secret)
	for _, credential := range []string{password, token, newKey} {
		if strings.Contains(shown, credential) {
			t.Errorf("%q has %q", shown, credential)
		}
	}
}

func TestABadConfigIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, config := range []webhook.Config{
		{URL: "receiver.test/hush", Secret: newSecret},
		{URL: "http://hush:%zz@receiver.test", Secret: newSecret},
		{URL: "http://receiver.test"},
		{URL: "http://receiver.test", Secret: "whsec_hush"},
		{URL: "http://receiver.test", Secret: newSecret + " hush!"},
	} {
		_, err := webhook.New(config)
		if _, invalid := errors.AsType[*host.InvalidError](err); !invalid || strings.Contains(err.Error(), "hush") {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}
