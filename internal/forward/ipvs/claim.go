package ipvs

import (
	"errors"
	"fmt"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// claimer enters what is about to be made in the ledger: IPVS entries carry no tag.
// It lists the kernel's services at most once, and only for something new.
type claimer struct {
	*Forwarder
	taken map[ipvs.Key]bool
}

func (c *claimer) claim(vip model.VIP) (err error) {
	if c.Adopts[vip.Address] && !c.Owns(vip.Address) {
		if err := c.survey(); err != nil {
			return err
		}
		for key := range c.taken {
			if key.Address.Addr() == vip.Address {
				c.ledger.addPort(key)
			}
		}
	}
	c.ledger.addAddress(vip.Address)
	for _, port := range vip.Ports {
		if port.Proxy == nil {
			err = errors.Join(err, c.claimPort(port, vip.Pooled))
		}
	}
	return err
}

// claimPort takes over what it finds on a pooled address. kube-proxy has left that, from when it forwarded for the Service.
func (c *claimer) claimPort(port model.Port, pooled bool) error {
	needsMarks := port.Tiers != nil && c.ledger.marks[keyOf(port)] == 0
	if c.ledger.ownsPort(keyOf(port)) && !needsMarks {
		return nil
	}
	if err := c.survey(); err != nil {
		return err
	}
	if c.taken[keyOf(port)] && !c.ledger.ownsPort(keyOf(port)) && !pooled {
		return fmt.Errorf("IPVS service %s exists, and lbctl did not make it; remove it with ipvsadm -D, or use another port", keyOf(port))
	}
	if !needsMarks {
		c.ledger.addPort(keyOf(port))
		return nil
	}
	for mark := c.FirstMark + 2; c.inRange(mark); mark += 2 {
		if !c.taken[ipvs.Key{Mark: mark}] && !c.taken[ipvs.Key{Mark: mark + 1}] {
			c.taken[ipvs.Key{Mark: mark}] = true
			c.ledger.addTiers(marked(keyOf(port), mark))
			return nil
		}
	}
	return fmt.Errorf("port %s is past the limit of %d with DSR or DR; use NAT for it", keyOf(port), firewall.TierMarks/2-1)
}

func (c *claimer) survey() error {
	if c.taken != nil {
		return nil
	}
	keys, err := c.Table.Keys()
	if err != nil {
		return err
	}
	c.taken = map[ipvs.Key]bool{}
	for _, key := range keys {
		c.taken[key] = true
	}
	for _, mark := range c.ledger.marks {
		c.taken[ipvs.Key{Mark: mark}] = true
	}
	return nil
}
