package controller

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// slowProxy answers for every proxied VIP with the Outcome that the test has set.
type slowProxy struct {
	*rig
	outcome model.Outcome
}

func (p *slowProxy) Apply(vips []model.VIP, _ bool) []model.Outcome {
	outcomes := make([]model.Outcome, len(vips))
	for i, vip := range vips {
		if len(vip.Listeners()) > 0 {
			outcomes[i] = locked(p.rig, func() model.Outcome { return p.outcome })
		}
	}
	return outcomes
}

func (*slowProxy) Refresh() error { return nil }

func (*slowProxy) Observe([]model.VIP) [][]status.Port { return nil }

func TestAPendingVIPIsNeitherOfferedNorImpairedAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, port := newRig(t), netip.MustParseAddrPort("192.0.2.11:81")
		proxy := &slowProxy{r, model.Outcome{Pending: true}}
		r.proxy, r.configMap = proxy, map[string]string{"192.0.2.10": "s1", "192.0.2.11": "s1:PROXY"}
		r.start("")
		r.setService(1, []int{1, 2}, true)
		r.connect()
		r.settle()
		r.setService(1, []int{1}, true)
		r.expect("192.0.2.10", first)
		if failed := slices.ContainsFunc(r.input.VIPs, func(c model.Candidate) bool { return c.Forwarding == model.Failed }); failed || r.controller.Impaired() || r.controller.Ready() == nil {
			t.Errorf("the announcer got %+v, and Ready says %v", r.input.VIPs, r.controller.Ready())
		}

		for _, listens := range []bool{true, false, true} {
			r.edit(func() {
				proxy.outcome = model.Outcome{Impaired: !listens, Listening: map[netip.AddrPort]bool{port: listens}}
			})
			r.controller.ForwarderChanged(port.Addr())
			r.expect("192.0.2.10 192.0.2.11", first)
			if r.controller.Impaired() == listens || r.controller.Ready() != nil {
				t.Errorf("listening is %t, impaired is %t, and Ready says %v", listens, r.controller.Impaired(), r.controller.Ready())
			}
		}
	})
}
