package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestARunDeliversItsEndBeforeItExitsAndShowsNoneOfTheWebhooksSecrets(t *testing.T) {
	const key, token = "bWFkZS11cC1acTgtd2ViaG9vay1rZXktb2YtMzItYnk=", "T0k3n9ZxQ4vB7nM2pL5sD8fG"
	bodies := make(chan string, 1)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { bodies <- string(must(io.ReadAll(r.Body))) }))
	defer receiver.Close()
	e := newChatEndpoint(t)
	e.refuse("it saw " + key + " and " + token)

	cmd := refold(t, t.TempDir(), "run", "--base-url", e.url, "--model", "m", "--webhook", receiver.URL+"/in/"+token, "hello")
	cmd.Env = append(cmd.Env, "REFOLD_WEBHOOK_SECRET=whsec_"+key)
	output, _ := cmd.CombinedOutput()
	if len(bodies) == 0 {
		t.Fatalf("nothing was delivered, and the output was %s", output)
	}
	for _, text := range []string{string(output), <-bodies} {
		if !strings.Contains(text, "it saw [redacted] and [redacted]") {
			t.Errorf("got %s", text)
		}
	}
}
