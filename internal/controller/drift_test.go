package controller

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/pkg/informers"
)

func TestADriftCheckGivesWayToAChangeAndThenGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const vips, callsPerVIP = 100, 4
		r := newRig(t) // It has no checksums, so each check reads every service.
		for i := range vips {
			r.configMap[fmt.Sprint("192.0.2.", 10+i)] = "s1"
		}
		r.start("")
		r.setService(1, []int{1}, true)
		r.connect()
		r.settle()

		calls, whileItWaited := 0, 0
		r.edit(func() {
			r.failing = func() bool {
				if calls++; calls == vips/2 {
					r.controller.Notify(informers.Key{Kind: informers.KindEndpoints})
				}
				if r.controller.notified.Load() != nil {
					whileItWaited++
				}
				return false
			}
		})
		r.controller.CheckDrift()
		time.Sleep(driftInterval / 2)
		r.edit(func() {
			if whileItWaited == 0 || whileItWaited > callsPerVIP*suspectsPerPass || calls < callsPerVIP*vips {
				t.Errorf("the check made %d calls to the kernel, %d of them while a change waited", calls, whileItWaited)
			}
		})
	})
}
