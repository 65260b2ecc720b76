package archive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host"
)

const maxLineBytes = 1 << 30

// The ways in which a file as a whole can be wrong. They come wrapped in a [*LineError].
var (
	ErrNotExport = errors.New("this is not the header of a Refold export: make the file with `refold export`, without --markdown")
	ErrNewer     = errors.New("a newer Refold wrote this export: upgrade to import it")
	ErrCutShort  = errors.New("the export is cut short, since its closing line does not follow its last event: copy or export it again")

	errRestart     = errors.New("the export starts again")
	errLineTooLong = fmt.Errorf("a line may have up to %d GiB", maxLineBytes>>30)
	errAfterEnd    = errors.New("nothing may follow the closing line: import one session at a time")
	errNotEvent    = errors.New("an event needs seq, commit, time, kind and event")
	errTime        = errors.New("time must be written as in 2026-01-31T09:30:00.000Z")
	errEncoding    = errors.New("the text is not UTF-8")
	errTwoLines    = errors.New("a line holds one JSON object, and ends with LF or CRLF")
)

// LineError reports the line of an export that cannot be imported.
type LineError struct {
	Line int // from 1
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Import stores the session that Export wrote and its descendants, all or none of them, and never replaces one. It ends their
// unfinished turns, unless it is given [host.ContinueTurns]. Line endings, a byte order mark, blank lines and key order do not matter.
//
// The descendants are stored first. If the process dies before the session itself is, importing the file again finishes the job.
func Import(ctx context.Context, h *host.Host, r io.Reader, options ...host.ImportOption) (host.ID, error) {
	in := &importer{host: h, options: options}
	in.text = bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), 64<<10)
	root, err := in.readHeader()
	if err == nil {
		err = in.storeTree(ctx, root)
	}
	if err != nil && ctx.Err() == nil && !fromStore(err) {
		err = &LineError{max(1, in.number), err}
	}
	return root.Session, err
}

// importer stores what it reads.
type importer struct {
	reader
	host     *host.Host
	options  []host.ImportOption
	children []host.ID // that it has stored
}

func (in *importer) storeTree(ctx context.Context, root rawLine) error {
	err := in.storeChildren(ctx, root.Session)
	if err == nil {
		err = in.store(ctx, root)
	}
	if err != nil {
		for _, child := range slices.Backward(in.children) {
			_ = in.host.Erase(context.WithoutCancel(ctx), child) // One that is left is taken over by the next import.
		}
	}
	return err
}

func (in *importer) storeChildren(ctx context.Context, root host.ID) error {
	for {
		header, err := in.next()
		if err != nil || !header.Child || header.Session == (host.ID{}) {
			in.unread = func() (rawLine, error) { return header, err }
			return nil
		}
		if _, err := in.host.View(ctx, root); err == nil {
			return &eventlog.ExistsError{Session: root}
		}
		if err := in.storeChild(ctx, header); err != nil {
			return err
		}
	}
}

// storeChild keeps a child that the store has already, if that has come at least as far as the file's.
func (in *importer) storeChild(ctx context.Context, header rawLine) error {
	existing, err := in.host.View(ctx, header.Session)
	if err != nil {
		if err = in.store(ctx, header); err == nil {
			in.children = append(in.children, header.Session)
		}
		return err
	}
	for record, err := range in.records(&header) {
		if errors.Is(err, errRestart) {
			return in.storeChild(ctx, header)
		}
		if err != nil {
			return err
		}
		if record.Seq > existing.Seq {
			return &eventlog.ExistsError{Session: header.Session}
		}
	}
	return nil
}

// store imports the events that follow a session's last header.
func (in *importer) store(ctx context.Context, header rawLine) error {
	for {
		err := in.host.Import(ctx, header.Session, header.Base, in.records(&header), in.options...)
		if !errors.Is(err, errRestart) {
			return err
		}
	}
}

// fromStore reports whether err is no fault of the file.
func fromStore(err error) bool {
	_, exists := errors.AsType[*eventlog.ExistsError](err)
	_, storage := errors.AsType[*eventlog.StorageError](err)
	_, limit := errors.AsType[*eventlog.LimitError](err)
	return exists || storage || limit
}
