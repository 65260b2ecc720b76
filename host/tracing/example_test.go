package tracing_test

import (
	"context"
	"log"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"

	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/host/tracing"
)

func Example() {
	ctx, config := context.Background(), host.Config{Store: ring.New(1 << 20), NewRunner: echo.New}

	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		log.Fatal(err)
	}
	tracer := tracing.New(tracing.Config{Exporter: exporter, Agent: "support"})
	defer tracer.Shutdown(ctx)
	config.Tracer = tracer

	h, err := host.New(config)
	if err != nil {
		log.Print(err)
		return
	}
	defer h.Close(ctx)
	// Output:
}
