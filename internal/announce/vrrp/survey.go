package vrrp

import (
	"fmt"
	"net/netip"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/model"
)

// Survey returns the MAC address of a machine that answers for each would-be
// VIP, on the link that it would get. Where this node cannot ask it finds no
// one; each node probes again before its first claim.
func (a *Announcer) Survey(vips []model.Candidate, nodeAddresses []netip.Addr) map[netip.Addr]string {
	if !a.Probe {
		return nil
	}
	in := policy.Inputs{Options: a.Options.Options, Links: a.inputs().Links}
	in.Settings, in.NodeAddresses = policy.Settings{Groups: 1}, nodeAddresses // one group, so one probe for each link
	macs := map[netip.Addr]string{}
	for _, onLink := range policy.Preview(in, vips).Groups {
		for addr, answer := range a.Host.Probe(onLink.ID.Interface, onLink.Addresses) {
			if len(answer.MACs) > 0 {
				macs[addr] = answer.MACs[0]
			}
		}
	}
	return macs
}

// LinkOf names the link that a VIP has or would get.
func (a *Announcer) LinkOf(vip model.Candidate) (string, error) {
	in := a.inputs()
	in.PeerStates = a.mesh.Peers()
	layout := policy.Preview(in, []model.Candidate{vip})
	if len(layout.Problems) > 0 {
		return "", fmt.Errorf("on node %s: %s", a.Node, layout.Problems[0].Message)
	}
	return layout.Groups[0].ID.Interface, nil
}
