package shop_test

import (
	"errors"
	"testing"

	"github.com/refold/refold/bench/internal/shop"
)

func TestTheAuditCountsByOrder(t *testing.T) {
	for name, c := range map[string]struct {
		tool, secondKey string
		twice           bool
	}{
		"a payment under a new key":       {shop.Pay, "b", true},
		"a payment under the same key":    {shop.Pay, "a", true},
		"an idempotent call, a new key":   {shop.Put, "b", true},
		"an idempotent call, its own key": {shop.Put, "a", false},
		"a read":                          {shop.Look, "b", false},
	} {
		till := shop.Till(t.TempDir())
		if err := errors.Join(till.Fill(shop.Run{Tool: c.tool, Order: "1", Key: "a"}), till.Fill(shop.Run{Tool: c.tool, Order: "1", Key: c.secondKey})); err != nil {
			t.Fatal(err)
		}
		if _, err := till.Audit(); (err != nil) != c.twice {
			t.Errorf("%s: the audit gives %v", name, err)
		}
	}
}

func TestASettledRunCanNoLongerHappen(t *testing.T) {
	till, run := shop.Till(t.TempDir()), shop.Run{Tool: shop.Pay, Order: "1", Key: "a", Attempt: 1}
	if happened, err := till.Settle(run); happened || err != nil {
		t.Fatalf("before any run: %t, %v", happened, err)
	}
	if err := till.Fill(run); !errors.Is(err, shop.ErrFenced) {
		t.Errorf("the settled run gives %v", err)
	}
	run.Attempt++
	if err := till.Fill(run); err != nil {
		t.Errorf("the next run gives %v", err)
	}
	if happened, err := till.Settle(run); !happened || err != nil {
		t.Errorf("after the next run: %t, %v", happened, err)
	}
}
