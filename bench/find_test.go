package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

const (
	tenantCount  = 20
	findPageSize = 20
)

// fillTenants stores sessions of echoed turns. Each belongs to one of tenantCount
// tenants, and the oldest findPageSize of them have a second label.
func fillTenants(b *testing.B, sessions, turns int, prompt func(session, turn int) string) string {
	const writers = 4
	ctx, dir := b.Context(), b.TempDir()
	store, err := disk.New(dir, disk.Options{FS: new(fixtureFS)})
	check(b, err)
	h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
	check(b, err)
	write := func(i int) error {
		var options host.StartOptions
		options.Labels = host.Labels{"tenant": fmt.Sprint(i % tenantCount)}
		if i < findPageSize {
			options.Labels["age"] = "oldest"
		}
		session, err := h.Start(ctx, options)
		if err != nil {
			return err
		}
		for turn := range turns {
			id := host.NewID()
			if _, err := session.Submit(ctx, id, host.StartTurn{Input: host.Input{Text: prompt(i, turn)}}); err != nil {
				return err
			}
			if _, err := session.Await(ctx, id); err != nil {
				return err
			}
		}
		return session.Close(ctx)
	}
	check(b, runConcurrently(writers, func(first int) (err error) {
		for i := first; i < sessions && err == nil; i += writers {
			err = write(i)
		}
		return err
	}))
	check(b, errors.Join(h.Close(ctx), exec.Command("sync", "-f", dir).Run()))
	return dir
}

// BenchmarkFind measures a host that is already running: the first page for
// each filter, and the query with which an idle host of a pool looks for work.
func BenchmarkFind(b *testing.B) {
	for _, sessions := range sized([]int{1000, 100_000}, []int{tenantCount * findPageSize}) {
		dir := fillTenants(b, sessions, 1, func(int, int) string { return commandText })
		fillStates(b, dir)
		store, err := disk.New(dir, disk.Options{})
		check(b, err)
		h, err := host.New(host.Config{Store: store, NewRunner: echo.New})
		check(b, err)
		// measure leaves out the first call, which reads the catalog.
		measure := func(name string, query func(context.Context) error) {
			b.Run(fmt.Sprintf("%s/sessions=%d", name, sessions), func(b *testing.B) {
				check(b, query(b.Context()))
				for b.Loop() {
					check(b, query(b.Context()))
				}
			})
		}
		pageOf := func(query host.Query) func(context.Context) error {
			query.Limit = findPageSize
			return func(ctx context.Context) error {
				page, err := h.Find(ctx, query)
				if err == nil && len(page.Sessions) != findPageSize {
					return fmt.Errorf("the page has %d sessions", len(page.Sessions))
				}
				return err
			}
		}
		measure("common-label", pageOf(host.Query{Labels: host.Labels{"tenant": "7"}}))
		measure("rare-label", pageOf(host.Query{Labels: host.Labels{"age": "oldest"}}))
		measure("since", pageOf(host.Query{UpdatedAfter: time.Now().Add(-time.Hour / 2)}))
		for _, state := range slices.Sorted(maps.Keys(stateFilters)) {
			measure(state, pageOf(stateFilters[state]))
		}
		measure("idle-poll", func(ctx context.Context) error {
			work := eventlog.Query{Pool: eventlog.PoolDigest("support"), DueBy: event.At(time.Now()), Unleased: true}
			noLogs := func(context.Context, host.ID) (eventlog.Listing, error) {
				b.Error("an idle poll read a log")
				return eventlog.Listing{}, nil
			}
			for row, err := range store.Find(ctx, work, noLogs) {
				return errors.Join(fmt.Errorf("an idle poll found session %s", row.Session), err)
			}
			return nil
		})
		check(b, h.Close(b.Context()))
	}
}

// BenchmarkGrep times refold ls --grep beside grep -ri on the same files. One session in a hundred has the word.
func BenchmarkGrep(b *testing.B) {
	binary := build(b)
	const english = "The customer asks where the parcel is, and whether the order can still be changed. "
	const russian = "Клиент спрашивает, где посылка и можно ли ещё изменить заказ. "
	shapes := []struct {
		name            string
		sessions, turns int
		text            string
	}{
		{"short", sized(10_000, 100), 1, english},
		{"chatty", sized(500, 10), 100, english},
		{"long", sized(200, 10), 20, strings.Repeat(english, 200)},
		{"long-russian", sized(200, 10), 20, strings.Repeat(russian, 150)},
	}
	for _, shape := range shapes {
		dir := fillTenants(b, shape.sessions, shape.turns, func(session, turn int) string {
			if session%100 == 0 && turn == shape.turns-1 {
				return shape.text + "Chargeback"
			}
			return shape.text
		})
		commands := [][]string{
			{string(binary), "ls", "--data-dir", dir, "--json", "--grep", "chargeback"},
			{"grep", "-ril", "chargeback", filepath.Join(dir, "sessions")},
		}
		for _, command := range commands {
			b.Run(shape.name+"/"+filepath.Base(command[0]), func(b *testing.B) {
				for b.Loop() {
					cmd := exec.Command(command[0], command[1:]...)
					cmd.Env = []string{"HOME=" + dir, "LC_ALL=C"} // grep is fastest in the C locale.
					output, err := cmd.Output()
					check(b, err)
					if lines := bytes.Count(output, []byte("\n")); lines < (shape.sessions+99)/100 {
						b.Fatalf("%d matches", lines)
					}
				}
			})
		}
	}
}
