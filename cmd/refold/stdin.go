package main

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/refold/refold/fold"
)

// readPrompt joins the words of a prompt. It adds all of stdin if the last word is -, or if there is none.
func (a *app) readPrompt(ctx context.Context, words []string) (string, error) {
	if !promptTakesStdin(words) {
		return strings.Join(words, " "), nil
	}
	if len(words) == 0 && isTerminal(os.Stdin) {
		return "", usageError(`give a prompt, as in refold run "hello", or pipe one in`)
	}
	input, err := a.readText(ctx, "prompt")
	if err != nil {
		return "", err
	}
	if len(words) <= 1 {
		return input, nil
	}
	return strings.TrimRight(strings.Join(words[:len(words)-1], " ")+"\n\n"+input, "\n"), nil
}

// readText returns all of stdin. Its errors call that what.
func (a *app) readText(ctx context.Context, what string) (string, error) {
	text, err := io.ReadAll(io.LimitReader(asText(cancellableReader(ctx, a.stdin)), fold.MaxTextBytes+1))
	if err != nil {
		return "", err
	}
	if len(text) > fold.MaxTextBytes {
		return "", usageError("the %s is larger than %d MiB", what, fold.MaxTextBytes>>20)
	}
	return strings.Trim(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), nil
}

func promptTakesStdin(words []string) bool { return len(words) == 0 || words[len(words)-1] == "-" }

// warnOfUnreadInput says so if input is waiting on stdin, and reports whether it
// did. It reads nothing, since the input may be meant for a shell loop around this process.
func (a *app) warnOfUnreadInput() bool {
	info, err := os.Stdin.Stat()
	if err != nil {
		return false
	}
	waiting := false
	switch {
	case info.Mode().IsRegular():
		offset, _ := os.Stdin.Seek(0, io.SeekCurrent)
		waiting = offset < info.Size()
	case info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0:
		waiting = pipeHasInput(os.Stdin, info)
	}
	if waiting {
		a.notef("the input on stdin was not read: put - after the prompt to append it")
	}
	return waiting
}

// cancellableReader returns a reader of r that fails once ctx ends, even in the middle of a read that is blocked.
func cancellableReader(ctx context.Context, r io.Reader) io.Reader {
	reader, writer := io.Pipe()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(writer, r)
		writer.CloseWithError(err)
	}()
	return reader
}
