package backlog_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/host/internal/backlog"
)

func TestAFullBudgetLeavesEachReaderItsAllowance(t *testing.T) {
	var budget backlog.Budget
	stalled, other := budget.Open(nil), budget.Open(nil)
	stalled.Add(backlog.SoftLimit)
	if stalled.HasRoom(1) || !other.HasRoom(2*backlog.Allowance) {
		t.Error("only the reader with nothing queued should have room")
	}
	other.Add(1)
	if !other.HasRoom(backlog.Allowance-1) || other.HasRoom(backlog.Allowance) {
		t.Error("the other reader should have room for just its allowance")
	}
	stalled.Release(backlog.SoftLimit)
	if !other.HasRoom(backlog.SoftLimit - 1) {
		t.Error("the room did not come back")
	}
}

func TestOnlyStalledReadersAreEvictedAndOnlyAsManyAsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget backlog.Budget
		var evicted []string
		open := func(name string, size int) (account *backlog.Account) {
			account = budget.Open(func() {
				evicted = append(evicted, name)
				account.Release(size)
			})
			account.Add(size)
			return account
		}
		open("small", 1<<20)
		open("large", backlog.HardLimit*3/4)
		reading := open("reading", backlog.HardLimit/4)
		began := time.Now()
		time.Sleep(backlog.StallTime / 2)
		reading.Release(1)
		budget.AwaitRoom(t.Context())
		synctest.Wait()
		if waited := time.Since(began); !slices.Equal(evicted, []string{"large"}) || waited != backlog.StallTime {
			t.Errorf("evicted %q after %s", evicted, waited)
		}
	})
}
