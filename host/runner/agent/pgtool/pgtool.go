// Package pgtool makes tools whose effect, a PostgreSQL transaction, happens exactly once.
//
// The transaction also stores the call's key and result, so the database always knows
// whether a call happened. A host that has lost a call's answer asks it, and then either
// takes the stored result or runs the call again. Asking also fences the lost run, which
// can then no longer commit, however late its host wakes.
//
// The database need not be the one that holds the sessions.
package pgtool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

// Func is [agent.Func] for a function that has all of its effect through tx. The
// transaction is committed if run succeeds, and otherwise the call has had no effect.
//
// run may be called more than once for a call, and only one of those transactions
// commits. So it must do nothing that a rollback does not undo, such as sending mail.
// It cannot end tx itself, or return [agent.Defer].
//
// The tool has its own [agent.Reconcile], so options cannot make it read-only or idempotent.
func Func[In, Out any](db *DB, name, description string, run func(ctx context.Context, tx pgx.Tx, in In) (Out, error), options ...agent.Option) agent.Tool {
	tool := agent.Func(name, description, func(ctx context.Context, in In) (Out, error) {
		return run(ctx, ctx.Value(txKey{}).(pgx.Tx), in)
	}, options...)
	runInTx := tool.Run
	tool.Run = func(ctx context.Context, args json.RawMessage) (string, error) {
		return db.runOnce(ctx, func(tx pgx.Tx) (string, error) {
			return runInTx(context.WithValue(ctx, txKey{}, lentTx{tx}), args)
		})
	}
	tool.ReadOnly, tool.Idempotent = false, false
	// No settling time is needed, because the check waits for a run that is under way and fences any other.
	return tool.With(agent.Reconcile(0, func(ctx context.Context, _ map[string]json.RawMessage) (agent.Finding, error) {
		return db.reconcile(ctx)
	}))
}

type txKey struct{}

// ErrNotOwnTransaction is what a tool gets for trying to end the transaction that it was given.
var ErrNotOwnTransaction = errors.New("a tool does not end its transaction: return a result to commit it, or an error to roll it back")

// lentTx is a transaction that only its lender can end.
type lentTx struct{ pgx.Tx }

func (lentTx) Commit(context.Context) error   { return ErrNotOwnTransaction }
func (lentTx) Rollback(context.Context) error { return ErrNotOwnTransaction }

// runOnce commits what effect does, unless another run of the call has committed or this one is fenced.
func (db *DB) runOnce(ctx context.Context, effect func(pgx.Tx) (string, error)) (string, error) {
	call := agent.CallFrom(ctx)
	if call.Key == (host.ID{}) {
		return "", agent.NoEffect(errors.New("the call has no key: outside a host, give it one with agent.WithCall"))
	}
	tx, err := db.pool.BeginTx(ctx, db.opts.Tx)
	if err != nil {
		return "", agent.NoEffect(fmt.Errorf("cannot begin a transaction: %w", err))
	}
	defer func() { _ = tx.Rollback(ctx) }() // if that fails, the connection is closed, which also rolls back

	before, err := db.claim(ctx, tx, call)
	switch {
	case err != nil:
		return "", agent.NoEffect(fmt.Errorf("cannot record the call: %w", err))
	case before.isDone:
		return db.keepUntilLogged(ctx, before.result), nil
	case before.isFenced:
		return "", agent.NoEffect(errors.New("another host has taken this call over"))
	}
	result, err := effect(tx)
	if err != nil {
		return "", rolledBack(err)
	}
	if err := db.storeResult(ctx, tx, call.Key, result); err != nil {
		return "", agent.NoEffect(fmt.Errorf("the transaction was rolled back: %w", err))
	}
	if err := tx.Commit(ctx); err != nil {
		return "", commitError(err)
	}
	return db.keepUntilLogged(ctx, result), nil
}

// rolledBack says what a tool's error means, now that its transaction is undone.
func rolledBack(err error) error {
	if _, isDeferred := errors.AsType[fold.Deferred](err); isDeferred {
		return agent.NoEffect(errors.New("a tool with a transaction cannot defer its result, so it was rolled back"))
	}
	if errors.Is(err, agent.ErrOutcomeUnknown) {
		// The doubt is about something outside the transaction. As a plain error, it does not have the call run again.
		return errors.New(err.Error())
	}
	return agent.NoEffect(err)
}

// commitError is certain of a rollback only if the database names one of the causes for it.
func commitError(err error) error {
	err = fmt.Errorf("cannot commit: %w", err)
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	if !isRefusal {
		return agent.Unknown(err)
	}
	const serializationFailure, deadlock, raisedException, constraintClass = "40001", "40P01", "P0001", "23"
	if code := refusal.Code; code == serializationFailure || code == deadlock || code == raisedException || strings.HasPrefix(code, constraintClass) {
		return agent.NoEffect(err)
	}
	return agent.Unknown(err)
}

// reconcile finds out whether the call of ctx has committed, and makes sure that it never will if it has not.
func (db *DB) reconcile(ctx context.Context) (agent.Finding, error) {
	// A tool is asked only once, and what lost the answer is often a restart of the database.
	const patience, pause = time.Minute, 250 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, db.opts.MaxIdle+patience)
	defer cancel()
	for {
		found, err := db.fence(ctx, agent.CallFrom(ctx))
		switch {
		case err == nil && found.isDone:
			return agent.Happened(db.keepUntilLogged(ctx, found.result)), nil
		case err == nil:
			return agent.NotHappened(), nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return agent.CannotTell(), fmt.Errorf("cannot ask the database about the call: %w", err)
		}
	}
}

// keepUntilLogged returns the result of the call of ctx, and has it removed from the database once the session's log holds it.
func (db *DB) keepUntilLogged(ctx context.Context, result string) string {
	key := agent.CallFrom(ctx).Key
	agent.AfterLogged(ctx, func() {
		const limit = 10 * time.Second
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
		defer cancel()
		_ = db.forgetResults(ctx, key) // a later call removes what this one leaves
	})
	return result
}
