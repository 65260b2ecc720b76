package pgtool_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/pgtool"
)

type Refund struct {
	Order string `json:"order"`
}

func ExampleFunc() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/shop")
	if err != nil {
		log.Fatal(err)
	}

	db, err := pgtool.Open(ctx, pool, pgtool.Options{})
	if err != nil {
		log.Fatal(err)
	}
	refund := pgtool.Func(db, "refund", "Refund an order.", func(ctx context.Context, tx pgx.Tx, in Refund) (string, error) {
		_, err := tx.Exec(ctx, `INSERT INTO refunds (order_id) VALUES ($1)`, in.Order)
		return "refunded", err
	})
	_ = agent.Agent{Tools: []agent.Tool{refund}}
}
