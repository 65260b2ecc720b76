package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

const (
	isUnleased       = `NOT EXISTS (SELECT FROM refold.live_hosts h WHERE h.id = l.owner)`
	newestFirstOrder = `updated_second DESC, updated DESC, session DESC`
)

// selection is an [eventlog.Query] in SQL. It names only the conditions
// that the query has, so that the planner can choose a partial index.
type selection struct {
	query         eventlog.Query
	schemaVersion int
	args          []any // of the statement that was made
}

func (s *selection) parameter(value any) string {
	s.args = append(s.args, value)
	return fmt.Sprint("$", len(s.args))
}

// page returns a statement for the newest rows that match, and for the outdated ones among them that may.
func (s *selection) page(size int) string {
	if s.schemaVersion == 1 {
		return s.outdatedPage(size)
	}
	return fmt.Sprintf("(%s) UNION ALL (%s) ORDER BY updated DESC, session DESC LIMIT %d", s.currentPage(size), s.outdatedPage(size), size)
}

func (s *selection) currentPage(size int) string {
	var rows string
	if s.query.Marks == 0 || s.query.DueBy != 0 {
		rows = s.currentRows()
	} else {
		// No index serves a test of bits, so each set that has the marks gives a page of its own.
		// Asking for a range of one set, in its order, leaves the planner no index but that of the marks.
		rows = fmt.Sprintf(`refold.mark_sets() mark_set, LATERAL (
				SELECT * FROM %s AND marks > 0 AND marks BETWEEN mark_set AND mark_set
				ORDER BY marks DESC, updated_second DESC FETCH FIRST %d ROWS WITH TIES
			) marked WHERE mark_set & %[3]d = %[3]d`, s.currentRowsWithAnyMarks(), size, s.query.Marks)
	}
	return fmt.Sprintf("SELECT session, %s FROM %s ORDER BY %s LIMIT %d", listingColumnNames, rows, newestFirstOrder, size)
}

func (s *selection) outdatedPage(size int) string {
	return fmt.Sprintf("SELECT session, %s FROM %s ORDER BY %s LIMIT %d", outdatedColumnNames, s.outdatedRows(), newestFirstOrder, size)
}

// currentRows returns the table, and the conditions of the rows that match and are not outdated.
func (s *selection) currentRows() string {
	if s.query.Marks == 0 {
		return s.currentRowsWithAnyMarks()
	}
	return fmt.Sprintf("%s AND marks > 0 AND marks & %[2]d = %[2]d", s.currentRowsWithAnyMarks(), s.query.Marks)
}

func (s *selection) currentRowsWithAnyMarks() string {
	query, table, conditions := &s.query, "refold.logs", []string{"marks IS NOT NULL"}
	if query.Name != (eventlog.Digest{}) {
		conditions = append(conditions, "name = "+s.parameter(nullableUUID(query.Name)))
	}
	if query.DueBy != 0 {
		table = fmt.Sprintf("refold.due_logs(%s, %s)", s.parameter(int64(query.DueBy)), s.parameter(nullableUUID(query.Pool)))
	}
	return s.rowsWhere(table, conditions)
}

// outdatedRows returns the table, and the conditions of the outdated rows that may match.
func (s *selection) outdatedRows() string {
	var conditions []string
	if s.schemaVersion > 1 {
		conditions = append(conditions, "marks IS NULL")
	}
	if s.query.DueBy != 0 {
		// The release that wrote these gave no deadline to a wait for a person.
		conditions = append(conditions, "(runnable OR unfinished AND waiting IS NULL)")
	}
	return s.rowsWhere("refold.logs", conditions)
}

// rowsWhere adds the conditions on the columns that every schema has.
func (s *selection) rowsWhere(table string, conditions []string) string {
	query := &s.query
	conditions = append(conditions, "updated_second IS NOT NULL")
	if len(query.Labels) > 0 {
		conditions = append(conditions, "labels @> "+s.parameter(labelsLiteral(query.Labels).String)+"::uuid[]")
	}
	if query.Pool != (eventlog.Digest{}) {
		conditions = append(conditions, "pool = "+s.parameter(nullableUUID(query.Pool)))
	}
	if query.Parent != (event.ID{}) {
		conditions = append(conditions, "parent = "+s.parameter(query.Parent))
	}
	if query.ShortID != "" {
		conditions = append(conditions, s.abbreviatedBy(query.ShortID))
	}
	if query.Unfinished {
		conditions = append(conditions, "unfinished")
	}
	if query.Waiting {
		conditions = append(conditions, "waiting IS NOT NULL")
	}
	if query.Unleased {
		conditions = append(conditions, isUnleased)
	}
	if query.After != (eventlog.Position{}) {
		updated := s.parameter(int64(query.After.Updated))
		session := s.parameter(query.After.Session)
		conditions = append(conditions, fmt.Sprintf("updated_second <= %[1]s::bigint / 1000 AND (updated, session) < (%[1]s, %[2]s)", updated, session))
	}
	return table + " l WHERE " + strings.Join(conditions, " AND ")
}

// abbreviatedBy returns the condition that the text of a session's id begins or ends with short. Each is a range in an index.
func (s *selection) abbreviatedBy(short string) string {
	least, greatest := uuid.Nil.String(), uuid.Max.String()
	if len(short) > len(least) || strings.Trim(short, "0123456789abcdef-") != "" {
		return "false"
	}
	reversed := []byte(short)
	slices.Reverse(reversed)
	isSuffix := fmt.Sprintf(`reverse(session::text) COLLATE "C" BETWEEN %s AND %s`, s.parameter(string(reversed)), s.parameter(string(reversed)+"~"))
	least, greatest = short+least[len(short):], short+greatest[len(short):]
	if uuid.Validate(least) != nil {
		return isSuffix
	}
	return fmt.Sprintf("(%s OR session BETWEEN %s AND %s)", isSuffix, s.parameter(least), s.parameter(greatest))
}
