package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// terminalSafeWriter writes text so that a terminal only shows it: control characters and
// those that reorder text become \uXXXX. That is JSON's spelling too, so JSON
// passes through with its meaning. Each Write must hold whole characters.
type terminalSafeWriter struct{ io.Writer }

func mustBeEscaped(r rune) bool {
	if r == '\n' || r == '\t' {
		return false
	}
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

func (w terminalSafeWriter) Write(p []byte) (int, error) {
	var out strings.Builder
	for _, r := range strings.ReplaceAll(string(p), "\r\n", "\n") {
		if mustBeEscaped(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := io.WriteString(w.Writer, out.String())
	return len(p), err
}

// oneLine returns text as a table's cell, of at most width characters.
func oneLine(text string, width int) string {
	line := strings.Join(strings.Fields(text), " ")
	if cut := fmt.Sprintf("%.*s", width, line); cut != line {
		return fmt.Sprintf("%.*s…", width-1, line)
	}
	return line
}

// asText reads a file as people save it: with or without a byte order mark, in UTF-8 or UTF-16.
func asText(r io.Reader) io.Reader {
	return transform.NewReader(r, encoding.BOMOverride(transform.Nop))
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// console is the process's three streams. A failed write to stdout is reported when it is flushed.
type console struct {
	stdin  *bufio.Reader
	stdout *bufio.Writer
}

func (c *console) safeStdout() io.Writer { return terminalSafeWriter{c.stdout} }

func (c *console) printf(format string, args ...any) { fmt.Fprintf(c.safeStdout(), format, args...) }

func (c *console) printJSON(value any) error {
	encoder := json.NewEncoder(c.safeStdout())
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report prints a result as JSON or as a line of text.
func (c *console) report(asJSON bool, value any, format string, args ...any) error {
	if asJSON {
		return c.printJSON(value)
	}
	c.printf(format+"\n", args...)
	return nil
}

// notef writes a line that is not part of the result.
func (c *console) notef(format string, args ...any) {
	_ = c.stdout.Flush()
	fmt.Fprintf(terminalSafeWriter{os.Stderr}, format+"\n", args...)
}

// ask prints a question and reads one line from the terminal. It gives up when ctx ends, which the read itself cannot.
func (c *console) ask(ctx context.Context, question string) (string, error) {
	_ = c.stdout.Flush()
	fmt.Fprint(terminalSafeWriter{os.Stderr}, question)
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = c.stdin.ReadString('\n')
		done <- err
	}()
	select {
	case err := <-done:
		return strings.TrimSpace(line), err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// newProgressBar shows a bar on a terminal until it is finished. With a total of -1 it is a spinner.
func newProgressBar(total int64, what string, options ...progressbar.Option) *progressbar.ProgressBar {
	if !isTerminal(os.Stderr) || total == 0 {
		return progressbar.NewOptions64(-1, progressbar.OptionSetVisibility(false), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	return progressbar.NewOptions64(total, append(options,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(what),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())...)
}

// withSpinner runs work, and shows a spinner on a terminal meanwhile.
func withSpinner[T any](what string, work func() (T, error)) (T, error) {
	bar := newProgressBar(-1, what)
	defer func() { _ = bar.Finish() }()
	return work()
}
