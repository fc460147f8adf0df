package vrrp

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/plan"
)

// Survey returns the MAC address of a machine that answers for each would-be
// VIP, on the link that it would get. Where this node cannot ask it finds no
// one; each node probes again before its first claim.
func (e *Elector) Survey(vips []model.Candidate, nodeAddresses []netip.Addr) map[netip.Addr]string {
	links, err := e.ListLinks()
	if err != nil || !e.Probe {
		return nil
	}
	macs := map[netip.Addr]string{}
	in := plan.ElectionInputs{Settings: plan.Settings{Groups: 1}, NodeAddresses: nodeAddresses, Links: links, VIPs: e.withDefaultLink(vips, links, nodeAddresses)}
	for _, onLink := range plan.Elect(in, plan.Election{}).Instances { // one group, so one for each link
		for addr, answer := range lan.Probe(onLink.ID.Interface, onLink.Addresses) {
			if len(answer.MACs) > 0 {
				macs[addr] = answer.MACs[0]
			}
		}
	}
	return macs
}
