package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/host"
)

type lsCmd struct {
	Label labelValues `placeholder:"KEY=VALUE" help:"Only sessions with this label. Repeat it to require several."`
	stateFilters
	Since  *durationValue `placeholder:"AGE" help:"Only sessions that were updated in this time, such as 2h."`
	Search string         `placeholder:"TEXT" help:"Only sessions whose name or first prompt contains this, in any letter case."`
	Grep   string         `placeholder:"TEXT" help:"Only sessions with this in a message, a tool call or a result, in any letter case."`
	Limit  uint           `short:"n" placeholder:"N" help:"Only the N most recently updated. Default: all."`
	Follow bool           `short:"f" help:"List the oldest first, and then print a session's row whenever its status changes."`
	JSON   bool           `help:"Print one JSON object a line."`
}

// stateFilters select sessions by what they are doing.
type stateFilters struct {
	Waiting    bool          `help:"Only sessions that wait for a person's decision or answer."`
	WaitingFor waitKindValue `placeholder:"KIND" help:"Only sessions that wait for an approval, question, call, timer or retry."`
	Running    bool          `xor:"status" help:"Only sessions with a turn under way."`
	Failed     bool          `xor:"status" help:"Only sessions whose last turn failed."`
	Stranded   bool          `xor:"status" help:"Only sessions whose work has had no host for a minute."`
	Unknown    bool          `help:"Only sessions with a call whose outcome is unknown."`
}

func (f stateFilters) phase() host.Phase {
	switch {
	case f.Running:
		return host.PhaseRunning
	case f.Failed:
		return host.PhaseFailed
	case f.Stranded:
		return host.PhaseStranded
	}
	return ""
}

func (*lsCmd) Help() string {
	return "Examples:\n\n\trefold ls --limit 20\n\trefold ls --failed --since 2h\n\trefold ls --label tenant=north --grep refund"
}

type lsRow struct {
	Session      host.ID     `json:"sessionId"`
	Parent       host.ID     `json:"parentSessionId,omitzero"`
	Thread       string      `json:"threadId,omitzero"`
	Name         string      `json:"name,omitzero"`
	Preview      string      `json:"firstUserPrompt,omitzero"`
	Labels       host.Labels `json:"labels,omitzero"`
	Status       host.Phase  `json:"status,omitzero"`
	Waiting      bool        `json:"waiting,omitzero"`
	WaitingFor   waitRow     `json:"waitingFor,omitzero"`
	UnknownCalls []host.ID   `json:"unknownCalls,omitzero"`
	Turns        int         `json:"turnCount"`
	Created      string      `json:"createdAt,omitzero"`
	Updated      string      `json:"updatedAt,omitzero"`
	Size         int64       `json:"sizeBytes"`
	Unreadable   bool        `json:"unreadable"`
	Error        string      `json:"error,omitzero"`

	age string
}

type waitRow struct {
	Kind host.WaitKind `json:"kind"`
	ID   host.ID       `json:"id"`
	Due  string        `json:"due,omitzero"`
}

func waitRowOf(wait host.Wait) waitRow {
	row := waitRow{Kind: wait.Kind, ID: wait.ID}
	if wait.Due != 0 {
		row.Due = wait.Due.String()
	}
	return row
}

func rowOf(s *host.Summary) lsRow {
	row := lsRow{
		Session: s.Session, Parent: s.Parent, Thread: s.ThreadID(), Name: s.Name, Preview: s.Preview, Labels: s.Labels(),
		Status: s.Phase, Waiting: s.ApprovalPending || s.InputPending, WaitingFor: waitRowOf(s.WaitingFor), Turns: s.Turns,
		Created: s.Created.String(), Updated: s.Updated.String(), age: humanize.Time(s.Updated.Time()),
	}
	for _, call := range s.UnknownCalls {
		row.UnknownCalls = append(row.UnknownCalls, call.Item)
	}
	return row
}

func (c *lsCmd) query() host.Query {
	return host.Query{
		Labels: c.Label.labels, Waiting: c.Waiting, WaitsFor: host.WaitKind(c.WaitingFor), Phase: c.phase(), Unknown: c.Unknown,
		UpdatedAfter: c.Since.ago(), Title: c.Search, Text: c.Grep, Limit: int(min(c.Limit, math.MaxInt32)),
	}
}

func (c *lsCmd) Run(ctx context.Context, a *app) error {
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return err
	}
	if c.Follow {
		return c.follow(ctx, a, st)
	}
	page, err := withSpinner("listing", func() (host.Page, error) { return st.Find(ctx, c.query()) })
	if err != nil {
		return err
	}
	rows := c.rows(a, page)
	if len(rows) == 0 && !c.JSON {
		a.notef("no sessions found in %s", st.store.Dir())
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	c.printHeading(table, alignedColumns)
	if err := c.print(ctx, a, st, table, alignedColumns, rows); err != nil {
		return err
	}
	return table.Flush()
}

// rows returns what to print. An unreadable session is a row if it is known to match, and otherwise a note.
func (c *lsCmd) rows(a *app, page host.Page) []lsRow {
	rows := make([]lsRow, 0, len(page.Sessions))
	for i := range page.Sessions {
		rows = append(rows, rowOf(&page.Sessions[i]))
	}
	filtersByLog := c.stateFilters != stateFilters{} || c.Since != nil || c.Search != "" || c.Grep != ""
	for _, unreadable := range page.Unreadable {
		hasLabels := len(c.Label.labels) == 0 || unreadable.Selected
		hasRoom := c.Limit == 0 || uint(len(rows)) < c.Limit
		if hasLabels && hasRoom && !filtersByLog {
			rows = append(rows, lsRow{Session: unreadable.Session, Unreadable: true, Error: unreadable.Err.Error()})
		} else {
			a.notef("session %s is unreadable, and is left out: see refold verify", unreadable.Session)
		}
	}
	return rows
}

// The formats of a line of the table: for a [tabwriter.Writer], and for lines that are printed as they come.
const (
	alignedColumns = "%s\t%s\t%s\t%s\t%s\t%s\n"
	fixedColumns   = "%-36s  %-5s  %-14s  %-8s  %-18s  %s\n"
)

func (c *lsCmd) printHeading(table io.Writer, format string) {
	if !c.JSON {
		fmt.Fprintf(table, format, "ID", "TURNS", "UPDATED", "SIZE", "STATUS", "NAME OR FIRST PROMPT")
	}
}

// print measures each row's session, and prints the row as JSON or as a line of the table.
func (c *lsCmd) print(ctx context.Context, a *app, st storeHost, table io.Writer, format string, rows []lsRow) error {
	for _, row := range rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		row.Size = st.store.Size(row.Session)
		size := humanize.IBytes(uint64(row.Size))
		switch {
		case c.JSON:
			if err := a.printJSON(row); err != nil {
				return err
			}
		case row.Unreadable:
			fmt.Fprintf(table, format, row.Session, "-", "-", size, "-", "(unreadable: see refold verify)")
		default:
			title := oneLine(cmp.Or(row.Name, row.Preview), 60)
			fmt.Fprintf(terminalSafeWriter{table}, format, row.Session, fmt.Sprint(row.Turns), row.age, size, row.statusInWords(), title)
		}
	}
	return nil
}

func (r *lsRow) statusInWords() string {
	words := string(r.Status)
	if r.Status == host.PhaseWaiting {
		words += ": " + string(r.WaitingFor.Kind)
	}
	if len(r.UnknownCalls) > 0 {
		words += fmt.Sprintf(", %d unknown", len(r.UnknownCalls))
	}
	return words
}
