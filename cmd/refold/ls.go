package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/host"
)

type lsCmd struct {
	Label   labelValues `placeholder:"KEY=VALUE" help:"Only sessions with this label. Repeat it to require several."`
	Waiting bool        `help:"Only sessions that wait for a person's decision or answer."`
	Search  string      `placeholder:"TEXT" help:"Only sessions whose name or first prompt contains this, in any letter case."`
	Grep    string      `placeholder:"TEXT" help:"Only sessions with this in a message, a tool call or a result, in any letter case."`
	Limit   uint        `short:"n" placeholder:"N" help:"Only the N most recently updated. Default: all."`
	JSON    bool        `help:"Print one JSON object a line."`
}

func (*lsCmd) Help() string {
	return "Examples:\n\n\trefold ls --limit 20\n\trefold ls --label tenant=north --grep refund"
}

type lsRow struct {
	Session    host.ID     `json:"sessionId"`
	Parent     host.ID     `json:"parentSessionId,omitzero"`
	Name       string      `json:"name,omitzero"`
	Preview    string      `json:"firstUserPrompt,omitzero"`
	Labels     host.Labels `json:"labels,omitzero"`
	Waiting    bool        `json:"waiting,omitzero"`
	Turns      int         `json:"turnCount"`
	Created    string      `json:"createdAt,omitzero"`
	Updated    string      `json:"updatedAt,omitzero"`
	Size       int64       `json:"sizeBytes"`
	Unreadable bool        `json:"unreadable"`
	Error      string      `json:"error,omitzero"`

	age string
}

func (c *lsCmd) Run(ctx context.Context, a *app) error {
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return err
	}
	query := host.Query{Labels: c.Label.labels, Waiting: c.Waiting, Title: c.Search, Text: c.Grep, Limit: int(min(c.Limit, math.MaxInt32))}
	page, err := withSpinner("listing", func() (host.Page, error) { return st.Find(ctx, query) })
	if err != nil {
		return err
	}
	rows := c.rows(a, page)
	for i := range rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		rows[i].Size = st.store.Size(rows[i].Session)
	}
	switch {
	case c.JSON:
		for _, row := range rows {
			if err := a.printJSON(row); err != nil {
				return err
			}
		}
	case len(rows) == 0:
		a.notef("no sessions found in %s", st.store.Dir())
	default:
		return printSessionTable(a, rows)
	}
	return nil
}

// rows returns what to print. An unreadable session is a row if it is known to match, and otherwise a note.
func (c *lsCmd) rows(a *app, page host.Page) []lsRow {
	rows := make([]lsRow, 0, len(page.Sessions))
	for _, s := range page.Sessions {
		rows = append(rows, lsRow{
			Session: s.Session, Parent: s.Parent, Name: s.Name, Preview: s.Preview, Labels: s.Pins.Labels(),
			Waiting: s.ApprovalPending || s.InputPending, Turns: s.Turns,
			Created: s.Created.String(), Updated: s.Updated.String(), age: humanize.Time(s.Updated.Time()),
		})
	}
	for _, unreadable := range page.Unreadable {
		hasLabels := len(c.Label.labels) == 0 || unreadable.Selected
		hasRoom := c.Limit == 0 || uint(len(rows)) < c.Limit
		if hasLabels && hasRoom && !c.Waiting && c.Search == "" && c.Grep == "" {
			rows = append(rows, lsRow{Session: unreadable.Session, Unreadable: true, Error: unreadable.Err.Error()})
		} else {
			a.notef("session %s is unreadable, and is left out: see refold verify", unreadable.Session)
		}
	}
	return rows
}

func printSessionTable(a *app, rows []lsRow) error {
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tTURNS\tUPDATED\tSIZE\tNAME OR FIRST PROMPT")
	for _, row := range rows {
		turns := fmt.Sprint(row.Turns)
		age := row.age
		title := oneLine(cmp.Or(row.Name, row.Preview), 60)
		if row.Unreadable {
			turns = "-"
			age = "-"
			title = "(unreadable: see refold verify)"
		}
		fmt.Fprintf(terminalSafeWriter{table}, "%s\t%s\t%s\t%s\t%s\n", row.Session, turns, age, humanize.IBytes(uint64(row.Size)), title)
	}
	return table.Flush()
}
