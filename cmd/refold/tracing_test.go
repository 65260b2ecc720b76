//go:build unix

package main

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// newCollector returns an OTLP receiver's address, and the spans that it is sent.
func newCollector(t *testing.T) (url string, spans chan *tracepb.Span) {
	spans, mux := make(chan *tracepb.Span, 100), http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, r *http.Request) {
		var request collectorpb.ExportTraceServiceRequest
		if r.Header.Get("Content-Type") != "application/x-protobuf" || proto.Unmarshal(must(io.ReadAll(r.Body)), &request) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, resource := range request.ResourceSpans {
			for _, scope := range resource.ScopeSpans {
				for _, span := range scope.Spans {
					spans <- span
				}
			}
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL, spans
}

func TestATurnThatThreeProcessesHandleIsOneTrace(t *testing.T) {
	const traceID, callersSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	home, e := t.TempDir(), newEndpoint(t, callWrite, sayDone)
	url, sent := newCollector(t)
	traced := func(args ...string) *exec.Cmd {
		cmd := refold(t, home, args...)
		cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+url, "OTEL_BSP_SCHEDULE_DELAY=10")
		return cmd
	}
	run := append([]string{"run", "go", "--command-id", repeatedID}, e.flags...)
	first := traced(run...)
	first.Env = append(first.Env, "TRACEPARENT=00-"+traceID+"-"+callersSpan+"-01")
	output, _ := onTerminal(t, first)
	session := output.until(`session (\S+)\s`)
	output.until(`Allow\?`)
	spans := []*tracepb.Span{<-sent}
	must(0, first.Process.Kill())
	_ = first.Wait()

	approve, press := onTerminal(t, traced("approve", session))
	approve.until(`\[y/N\]`)
	press("y\n")
	spans = append(spans, <-sent)
	_, _ = io.Copy(io.Discard, approve.in) // until it exits
	must(traced(run...).Output())
	for len(sent) > 0 {
		spans = append(spans, <-sent)
	}

	var names []string
	root := spans[len(spans)-1]
	for _, span := range spans {
		parent := hex.EncodeToString(root.SpanId)
		if span == root {
			parent = callersSpan
		}
		if hex.EncodeToString(span.TraceId) != traceID || hex.EncodeToString(span.ParentSpanId) != parent || strings.Contains(span.String(), "notes.txt") {
			t.Errorf("a span is out of place, or holds the call's arguments: %v", span)
		}
		if span.Name != "no host" {
			names = append(names, span.Name)
		}
	}
	if want := []string{"chat small", "wait approval", "execute_tool files__write", "chat small", "invoke_agent refold"}; !slices.Equal(names, want) {
		t.Errorf("the spans are %q, want %q", names, want)
	}
}

func TestACollectorThatCannotBeUsedCostsOnlyAWarning(t *testing.T) {
	refusing := httptest.NewServer(http.NotFoundHandler())
	defer refusing.Close()
	for setting, warning := range map[string]string{
		"OTEL_EXPORTER_OTLP_HEADERS=authorization=hunter2": "traces were not sent",
		"OTEL_EXPORTER_OTLP_PROTOCOL=grpc":                 "http/protobuf",
		"OTEL_SDK_DISABLED=TRUE":                           "",
		"OTEL_TRACES_EXPORTER=none":                        "",
	} {
		cmd := refold(t, t.TempDir(), "run", "hello")
		cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+refusing.URL, setting)
		output, err := cmd.CombinedOutput()
		if text := string(output); err != nil || !strings.Contains(text, warning) || strings.Contains(text, "traces") != (warning != "") || strings.Contains(text, "hunter2") {
			t.Errorf("with %s it ended with %v:\n%s", setting, err, output)
		}
	}
}
