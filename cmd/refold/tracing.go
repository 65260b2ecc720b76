package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/tracing"
)

// lastSpansTimeout is how long the process waits, as it exits, for a collector to take its last spans.
const lastSpansTimeout = 2 * time.Second

// startTracing gives a host the tracer that OpenTelemetry's standard variables ask for, if they name an endpoint.
func (a *app) startTracing(cfg *host.Config) error {
	isTrue := func(name string) bool { return strings.EqualFold(os.Getenv(name), "true") }
	if otlpSetting("ENDPOINT") == "" || isTrue("OTEL_SDK_DISABLED") || cmp.Or(os.Getenv("OTEL_TRACES_EXPORTER"), "otlp") != "otlp" {
		return nil
	}
	// A platform may set these variables for every program, so a protocol that is not spoken here does not stop the host.
	if otlpSetting("PROTOCOL") == "grpc" {
		a.logger.Warn("no traces are sent, since Refold does not speak OTLP over gRPC: set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and use the collector's HTTP port")
		return nil
	}
	if a.tracer == nil {
		otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { a.logger.Warn("traces were not sent", "error", err) }))
		exporter, err := otlptracehttp.New(context.Background())
		if err != nil {
			return err
		}
		service, err := resource.New(context.Background(), resource.WithTelemetrySDK(),
			resource.WithAttributes(attribute.String("service.name", "refold"), attribute.String("service.version", version)), resource.WithFromEnv())
		if err != nil {
			return err
		}
		a.tracer = tracing.New(tracing.Config{
			Exporter: exporter, Resource: service, Agent: "refold", Content: isTrue("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
		})
	}
	cfg.Tracer = a.tracer
	return nil
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

func (a *app) stopTracing() {
	if a.tracer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastSpansTimeout)
	defer cancel()
	if err := a.tracer.Shutdown(ctx); err != nil {
		a.logger.Warn("the last traces were not sent", "error", err)
	}
}

// underInheritedSpan returns a context whose turn is traced under the span of the program that started this one.
func underInheritedSpan(ctx context.Context) context.Context {
	return host.WithTrace(ctx, event.Trace{Parent: os.Getenv("TRACEPARENT"), State: os.Getenv("TRACESTATE")})
}
