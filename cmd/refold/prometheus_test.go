package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/host/msp/client"
)

const shipped = "../../host/metrics/"

func dashboardQueries() (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(0, json.Unmarshal(must(os.ReadFile(shipped+"dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	return queries
}

// startPrometheus scrapes target, and returns the address of its own API.
func startPrometheus(t *testing.T, target string) string {
	dir := t.TempDir()
	config := fmt.Sprintf("global: {scrape_interval: 200ms, evaluation_interval: 200ms}\nrule_files: [%q]\n"+
		"scrape_configs: [{job_name: refold, static_configs: [{targets: [%q]}]}]\n", must(filepath.Abs(shipped+"alerts.yml")), target)
	must(0, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	free := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	must(0, free.Close())
	cmd := exec.CommandContext(t.Context(), "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address="+free.Addr().String())
	cmd.Dir = dir
	output := start(t, cmd, cmd.StderrPipe)
	output.until("ready to receive web requests")
	go func() { _, _ = io.Copy(io.Discard, output.in) }()
	return free.Addr().String()
}

// hasData reports whether a query returns a number. A quantile of nothing is NaN, which does not count.
func hasData(ctx context.Context, prometheus, query string) bool {
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(query), nil))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	return json.NewDecoder(response.Body).Decode(&answer) == nil && len(answer.Data.Result) > 0 && answer.Data.Result[0].Value[1] != "NaN"
}

func TestPrometheusScrapesAHostAndEveryPanelHasData(t *testing.T) {
	needs(t, "prometheus", "promtool")
	t.Parallel()
	if out, err := exec.CommandContext(t.Context(), "promtool", "check", "rules", shipped+"alerts.yml").CombinedOutput(); err != nil {
		t.Fatal(string(out))
	}
	home := shortHome(t)
	model := newEndpoint(t, slices.Repeat([]string{callWrite, sayDone}, 1000)...)
	serve := []string{"serve", "--listen", "unix:s", "--metrics-addr", "0", "--idle-timeout", "1ms", "--data-dir", ".", "--allow", "files__*"}
	cmd := refold(t, home, append(serve, model.flags...)...)
	output := start(t, cmd, cmd.StderrPipe)
	target := output.until(`address=(127\.0\.0\.1:\d+)\n`)
	output.until("listening")
	prometheus := startPrometheus(t, target)

	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	c := must(client.Dial(ctx, filepath.Join(home, "s"), client.Options{}))
	defer c.Close(ctx)
	id, damaged := must(c.Start(ctx, client.NewCommandID())).ID(), client.NewCommandID()
	must(0, os.Mkdir(filepath.Join(home, "sessions", damaged), 0o700))
	if _, err := c.Resume(ctx, damaged); err == nil {
		t.Fatal("a session with no log was resumed")
	}

	// Prometheus has no way to say that it has scraped, so the load goes on until every query has an answer.
	waiting := append(dashboardQueries(), `ALERTS{alertname="RefoldCorruption",alertstate="firing"}`)
	for ticks := time.Tick(100 * time.Millisecond); len(waiting) > 0; <-ticks {
		s, err := c.Resume(ctx, id)
		if err != nil {
			t.Fatalf("%v, with still no data for\n%s", err, strings.Join(waiting, "\n"))
		}
		must(s.Await(ctx, must(s.Send(ctx, client.NewCommandID(), "load"))))
		must(0, c.Call(ctx, "view/unsubscribe", map[string]string{"sessionId": id}, nil))
		waiting = slices.DeleteFunc(waiting, func(query string) bool { return hasData(ctx, prometheus, query) })
	}
}
