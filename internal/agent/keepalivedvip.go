package agent

import (
	"context"
	"net/netip"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// findNode asks the agent's Pod for its node, since the old manifests pass no name.
// It reports false if ctx ends first.
func (a *agent) findNode(ctx context.Context) bool {
	defer a.problems.Set("pod")
	for {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		node, _, err := a.cluster.client.PlacementOf(attempt, ownPod())
		cancel()
		if a.NodeName = node; err == nil {
			return true
		}
		a.problems.Set("pod", problem.New(problem.APIUnreachable, a.cluster.host, "%v; check POD_NAME and POD_NAMESPACE, or pass --node-name", err))
		if !sleep(ctx, time.Second) {
			return false
		}
	}
}

// inherit clears away the address and the rules that kube-keepalived-vip left of a VIP,
// and has the plane take over its IPVS services.
func (a *agent) inherit(vip netip.Addr) error {
	if a.inherited[vip] {
		return nil
	}
	removed, err := host.RemoveAddresses(func(addr netip.Addr) bool { return addr == vip })
	if len(removed) > 0 {
		a.logger.Warn("removed an address that kube-keepalived-vip left behind", "vip", vip)
	}
	if err == nil {
		err = firewall.Inherit(vip)
	}
	a.inherited[vip] = err == nil
	return err
}
