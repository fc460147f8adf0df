// Package adopt takes over the VIPs that kube-keepalived-vip has served on this node.
package adopt

import (
	"log/slog"
	"net/netip"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
)

// Adopter belongs to the reconcile loop.
type Adopter struct {
	// Adopted are the VIPs whose IPVS services the forwarder may take over.
	Adopted map[netip.Addr]bool
	logger  *slog.Logger
}

// New returns an Adopter that has adopted nothing.
func New(logger *slog.Logger) *Adopter { return &Adopter{map[netip.Addr]bool{}, logger} }

// Adopt clears away the address and the rules that are left of a VIP. Once it has, it leaves the VIP alone.
func (a *Adopter) Adopt(vip netip.Addr) error {
	if a.Adopted[vip] {
		return nil
	}
	removed, err := host.RemoveAddresses(func(addr netip.Addr) bool { return addr == vip })
	if len(removed) > 0 {
		a.logger.Warn("removed an address that kube-keepalived-vip left behind", "vip", vip)
	}
	if err == nil {
		err = firewall.Adopt(vip)
	}
	a.Adopted[vip] = err == nil
	return err
}
