package host_test

import (
	"testing"
	"time"

	"github.com/refold/refold/host"
)

func TestAHostOfNoPoolLeavesAServicesNextTurnToIt(t *testing.T) {
	inWorld(t, func(service *world) {
		s := service.start()
		service.submit(s, say("first"))
		service.reply("answered")
		service.ok(s.Release(service.Context()))

		visitor := service.beside(unpooled, echoing)
		visitor.resume(s.ID())
		turn := service.submitByID(s.ID(), say("second")).Subject
		service.pass(time.Second)
		service.reply("by the service")
		if result := must(service.Await(service.Context(), s.ID(), turn)); result.Answer != "by the service" {
			t.Errorf("the answer is %q", result.Answer)
		}
	}, inPool(host.UnnamedPool("shop")))
}
