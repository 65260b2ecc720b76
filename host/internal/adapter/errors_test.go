package adapter_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

func TestTheOutermostKnownErrorDecidesTheClass(t *testing.T) {
	for _, c := range []struct {
		err       error
		class     adapter.Class
		retryable bool
	}{
		{io.EOF, adapter.Internal, false},
		{fmt.Errorf("opening: %w", &host.NotFoundError{}), adapter.SessionNotFound, false},
		{&host.RunnerError{Err: &host.NotFoundError{}}, adapter.Internal, false},
		{&host.RunnerError{Err: context.Canceled}, adapter.Internal, false},
		{errors.Join(&eventlog.LimitError{}, &host.NotFoundError{}), adapter.Overloaded, true},
		{&fold.OverloadedError{}, adapter.Overloaded, false},
		{&fold.OverloadedError{Retryable: true}, adapter.Overloaded, true},
		{&host.AppendError{Err: &host.NotFoundError{}}, adapter.Internal, false},
		{&host.AppendError{Err: &eventlog.LimitError{}}, adapter.Overloaded, true},
		{&host.AppendError{Err: &eventlog.LeaseLostError{}}, adapter.SessionNotLoaded, false},
		{host.ErrClosed, adapter.ShuttingDown, true},
	} {
		if got := adapter.Classify(c.err); got.Class != c.class || got.Retryable != c.retryable {
			t.Errorf("%v: got class %d, retryable %v; want %d, %v", c.err, got.Class, got.Retryable, c.class, c.retryable)
		}
	}
}
