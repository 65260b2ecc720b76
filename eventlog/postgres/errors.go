package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/refold/refold/eventlog"
)

// ErrClosed reports the use of a store or a log after its Close.
var ErrClosed = errors.New("the PostgreSQL store or this log is closed: open a new one")

var (
	errNoConfirmation = errors.New("no write was confirmed in time")
	errWaitCancelled  = errors.New("its wait for the synchronous standby was cancelled")
)

// Problem is why the database did not do what was asked.
type Problem string

// The problems of a database.
const (
	Unreachable  Problem = "is unreachable"
	AccessDenied Problem = "denies access"
	ReadOnly     Problem = "is read-only"
	Full         Problem = "is full"
	FsyncOff     Problem = "runs with fsync off"
	Unconfirmed  Problem = "has not confirmed the commit on its standby"
	OlderSchema  Problem = "has an older schema"
	NewerSchema  Problem = "has a newer schema"
	OtherProblem Problem = "failed"
)

var remedies = map[Problem]string{
	Unreachable:  "check its address and that it is running, then retry",
	AccessDenied: "check the user, the password, the database's name and the user's privileges",
	ReadOnly:     "connect to the primary, with default_transaction_read_only off",
	Full:         "give it more disk space, then retry",
	FsyncOff:     "turn fsync on, or a power cut could lose acknowledged commands",
	Unconfirmed:  "check that the synchronous standby is connected, then retry",
	OlderSchema:  "start a host of this release first, as `refold serve` does, or use the release that its hosts run",
	NewerSchema:  "upgrade Refold",
	OtherProblem: "see the server's log",
}

// DatabaseError reports a failure of the database or of the way to it. Its text
// holds no password. [errors.As] also finds an [*eventlog.StorageError] in it.
type DatabaseError struct {
	Problem Problem
	Op      string
	Err     error
}

func (e *DatabaseError) Error() string {
	// The driver gives each address that it tried a line of its own.
	cause := strings.Join(strings.Fields(e.Err.Error()), " ")
	return fmt.Sprintf("cannot %s: the database %s (%s); %s", e.Op, e.Problem, cause, remedies[e.Problem])
}

func (e *DatabaseError) Unwrap() error { return e.Err }

// As lets code that knows no particular store recognise a failure of the medium.
func (e *DatabaseError) As(target any) bool {
	storage, ok := target.(**eventlog.StorageError)
	if ok {
		*storage = &eventlog.StorageError{Op: e.Op, Err: e.Err}
	}
	return ok
}

// SQLSTATE codes, and classes of them, which are their first two characters.
const (
	classConnection    = "08"
	classAuthorization = "28"
	classShutdown      = "57" // also a cancelled statement

	codeUniqueViolation    = "23505"
	codeReadOnly           = "25006"
	codeUnknownDatabase    = "3D000"
	codeSerialization      = "40001"
	codeDeadlock           = "40P01"
	codeNoPrivilege        = "42501"
	codeUndefinedTable     = "42P01"
	codeDiskFull           = "53100"
	codeTooManyConnections = "53300"
	codeLockTimeout        = "55P03"
	codeFsyncOff           = "RF001" // raised by require_durability
)

// diagnose names the problem behind an error, and says whether trying again may help.
func diagnose(err error, connectionFailed bool) (problem Problem, temporary bool) {
	if errors.Is(err, pgconn.ErrReadOnlyConnection) || errors.Is(err, pgconn.ErrStandbyConnection) {
		return ReadOnly, true // The URL asks for a primary, and a failover may be about to make one.
	}
	if errors.Is(err, errWaitCancelled) {
		return Unconfirmed, true
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		if connectionFailed {
			return Unreachable, true
		}
		return OtherProblem, false
	}
	switch refusal.Code {
	case codeReadOnly:
		return ReadOnly, false
	case codeDiskFull:
		return Full, false
	case codeFsyncOff:
		return FsyncOff, false
	case codeUnknownDatabase, codeNoPrivilege:
		return AccessDenied, false
	case codeTooManyConnections:
		return Unreachable, true
	case codeSerialization, codeDeadlock, codeLockTimeout:
		return OtherProblem, true
	}
	switch {
	case strings.HasPrefix(refusal.Code, classAuthorization):
		return AccessDenied, false
	case strings.HasPrefix(refusal.Code, classConnection), strings.HasPrefix(refusal.Code, classShutdown):
		return Unreachable, true
	}
	return OtherProblem, false
}
