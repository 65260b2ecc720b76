package main

import (
	"context"
	"fmt"
	"log"

	"github.com/refold/refold/host/runner/agent"
)

// supportAgent looks orders up, has a child read the policy, and pays refunds through pay.
func supportAgent(model agent.Model, pay payments) agent.Agent {
	researcher := agent.Agent{
		Model:        model,
		Instructions: "Answer questions about the shop's policy, from its text alone.",
		Tools:        []agent.Tool{agent.Func("read_policy", "Returns the shop's refund policy.", readPolicy, agent.ReadOnly)},
	}
	return agent.Agent{
		Model:        model,
		Instructions: "You help a shop's customers with their orders. Check the policy before a refund.",
		Tools: []agent.Tool{
			agent.Func("lookup_order", "Finds one of the customer's orders.", lookupOrder, agent.ReadOnly),
			agent.Child("research", "Looks into a question about the shop's policy.", researcher),
			agent.Func("refund", "Refunds all or part of an order.", pay.refund), // declares nothing, so it runs at most once
		},
	}
}

type order struct {
	Item  string `json:"item"`
	Cents int    `json:"cents"`
}

type orderKey struct{ tenant, customer, id string }

// orders stands in for the shops' database.
var orders = map[orderKey]order{
	{"north", "c-1042", "A1"}: {"kettle", 4500},
	{"north", "c-1042", "A2"}: {"teapot", 2000},
	{"north", "c-2077", "B1"}: {"toaster", 3000},
	{"south", "c-1042", "S1"}: {"lamp", 6000},
}

type lookupArgs struct {
	Order string `json:"order" jsonschema:"the order's id, such as A1"`
}

// lookupOrder takes the tenant and the customer from the session's labels, which no prompt can change.
func lookupOrder(ctx context.Context, args lookupArgs) (order, error) {
	labels := agent.CallFrom(ctx).Labels
	found, ok := orders[orderKey{labels["tenant"], labels["customer"], args.Order}]
	if !ok {
		return order{}, fmt.Errorf("this customer has no order %q", args.Order)
	}
	return found, nil
}

func readPolicy(context.Context, struct{}) (string, error) {
	return "Damaged goods are refunded within 30 days.", nil
}

type refundArgs struct {
	Order string `json:"order"`
	Cents int    `json:"cents" jsonschema:"how much to pay back"`
}

// payments sends money to a customer.
type payments func(ctx context.Context, order string, cents int) error

// logPayment stands in for a payment provider.
func logPayment(_ context.Context, order string, cents int) error {
	log.Printf("paid back %d cents of order %q", cents, order)
	return nil
}

func (pay payments) refund(ctx context.Context, args refundArgs) (string, error) {
	bought, err := lookupOrder(ctx, lookupArgs{args.Order})
	if err != nil {
		return "", err
	}
	if args.Cents <= 0 || args.Cents > bought.Cents {
		return "", fmt.Errorf("a refund of this order is from 1 to %d cents", bought.Cents)
	}
	if err := pay(ctx, args.Order, args.Cents); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d cents of order %s were refunded.", args.Cents, args.Order), nil
}
