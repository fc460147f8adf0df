package ipvs

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/model"
)

// forgetUnanswered frees the client ports that wait for a dead node's backends by NAT, once IPVS has stopped using those.
// The kernel walks its whole table for that, so it is done once for all the VIPs.
func (f *Forwarder) forgetUnanswered(vips []model.VIP, outcomes []model.Outcome) {
	dead := map[netip.AddrPort]bool{}
	for i, vip := range vips {
		if outcomes[i].IPVSChanges == 0 {
			continue
		}
		for _, port := range vip.Ports {
			if port.Tiers != nil || port.Proxy != nil {
				continue
			}
			for _, b := range port.Backends {
				if b.Reason == model.OnDeadNode && !b.InUse {
					dead[b.Address] = true
				}
			}
		}
	}
	if len(dead) > 0 && f.ForgetUnanswered != nil {
		f.ForgetUnanswered(dead)
	}
}
