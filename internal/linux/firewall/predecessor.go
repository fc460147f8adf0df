package firewall

import (
	"net/netip"
	"slices"
	"strings"
)

// predecessorChain is where kube-keepalived-vip's keepalived dropped packets to its VIPs.
const predecessorChain = "KUBE-KEEPALIVED-VIP"

// Adopt removes a VIP's rules from that chain, in either back end, and the chain once it is empty.
func Adopt(vip netip.Addr) error {
	for _, backend := range []Backend{NFT, Legacy} {
		if backend.inUse(FamilyOf(vip)) {
			if err := adoptIn(backend, vip); err != nil {
				return oneLine(err)
			}
		}
	}
	return nil
}

func adoptIn(backend Backend, vip netip.Addr) error {
	tool, err := backend.open(FamilyOf(vip))
	if err != nil {
		return err
	}
	if exists, err := tool.ChainExists("filter", predecessorChain); err != nil || !exists {
		return err
	}
	listed, err := tool.List("filter", predecessorChain)
	if err != nil {
		return err
	}
	left := len(listed) - 1 // the first line declares the chain
	for number, rule := range slices.Backward(listed) {
		if slices.Contains(strings.Fields(rule), netip.PrefixFrom(vip, vip.BitLen()).String()) {
			if err := tool.DeleteById("filter", predecessorChain, number); err != nil {
				return err
			}
			left--
		}
	}
	if left > 0 {
		return nil
	}
	return removeChain(tool, chain{table: "filter", name: predecessorChain, hooks: []string{"INPUT", "OUTPUT"}})
}
