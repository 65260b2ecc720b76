package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/refold/refold/host"
)

type usageCmd struct {
	By    string         `placeholder:"KEY" help:"Print a row for each value of this label. Default: one row."`
	Label labelValues    `placeholder:"KEY=VALUE" help:"Only sessions with this label. Repeat it to require several."`
	Since *durationValue `placeholder:"AGE" help:"Only the model calls of this time, such as 30d."`
	JSON  bool           `help:"Print one JSON object a line."`
}

func (*usageCmd) Help() string {
	return "Each model call counts once: not again in a parent or a fork. Cached tokens are part of the input, and reasoning is part of the output.\n\n" +
		"Example:\n\n\trefold usage --by tenant --since 30d"
}

// usageRow is the tokens of the sessions that have one value of the label.
type usageRow struct {
	Value string `json:"value"`
	host.Usage
	Models []modelUsageRow `json:"models"`
}

type modelUsageRow struct {
	Model string `json:"model"`
	host.Usage
}

func (c *usageCmd) Run(ctx context.Context, a *app) error {
	st, err := a.existingStoreHost(ctx)
	if err != nil {
		return err
	}
	query := host.UsageQuery{Labels: c.Label.labels, Since: c.Since.ago(), By: c.By}
	report, err := withSpinner("adding up", func() (host.UsageReport, error) { return st.Usage(ctx, query) })
	if err != nil {
		return err
	}
	failures := []error{c.print(a, groupByValue(report.Rows))}
	for _, unreadable := range report.Unreadable {
		failures = append(failures, fmt.Errorf("the tokens of session %s are left out: %w", unreadable.Session, unreadable.Err))
	}
	return errors.Join(failures...)
}

// groupByValue sums up rows that are in the order of their values.
func groupByValue(byModel []host.UsageRow) (rows []usageRow) {
	for _, part := range byModel {
		if len(rows) == 0 || rows[len(rows)-1].Value != part.Value {
			rows = append(rows, usageRow{Value: part.Value})
		}
		row := &rows[len(rows)-1]
		row.Usage = row.Plus(part.Usage)
		row.Models = append(row.Models, modelUsageRow{part.Model, part.Usage})
	}
	return rows
}

func (c *usageCmd) print(a *app, rows []usageRow) error {
	if c.JSON {
		for _, row := range rows {
			if err := a.printJSON(row); err != nil {
				return err
			}
		}
		return nil
	}
	if len(rows) == 0 {
		a.notef("no model call has counted any tokens")
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	printLine := func(value, model string, u host.Usage) {
		fmt.Fprintf(terminalSafeWriter{table}, "%s\t%s\t%d\t%d\t%d\t%d\t%d\n",
			cmp.Or(oneLine(value, 60), "-"), cmp.Or(oneLine(model, 60), "-"), u.Input, u.Cached, u.CacheWrite, u.Output, u.Reasoning)
	}
	fmt.Fprintln(table, "VALUE\tMODEL\tINPUT\tCACHED\tCACHE WRITE\tOUTPUT\tREASONING")
	for _, row := range rows {
		for _, part := range row.Models {
			printLine(row.Value, part.Model, part.Usage)
		}
		if len(row.Models) > 1 {
			printLine(row.Value, "(all)", row.Usage)
		}
	}
	return table.Flush()
}
