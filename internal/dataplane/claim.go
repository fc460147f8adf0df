package dataplane

import (
	"errors"
	"fmt"

	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// claimer enters what is about to be made in the ledger: IPVS entries carry no tag.
// It lists the kernel's services at most once, and only for something new.
type claimer struct {
	*Plane
	taken map[ipvs.Key]bool
}

func (c *claimer) claim(vip plan.VIP) (err error) {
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
			err = errors.Join(err, c.claimPort(port))
		}
	}
	return err
}

func (c *claimer) claimPort(port plan.Port) error {
	needsMarks := port.Tiers != nil && c.ledger.marks[port.Key] == 0
	if c.ledger.ownsPort(port.Key) && !needsMarks {
		return nil
	}
	if err := c.survey(); err != nil {
		return err
	}
	if c.taken[port.Key] && !c.ledger.ownsPort(port.Key) {
		return fmt.Errorf("IPVS service %s exists, and lbctl did not make it; remove it with ipvsadm -D, or use another port", port.Key)
	}
	if !needsMarks {
		c.ledger.addPort(port.Key)
		return nil
	}
	for mark := c.FirstMark + 2; c.inRange(mark); mark += 2 {
		if !c.taken[ipvs.Key{Mark: mark}] && !c.taken[ipvs.Key{Mark: mark + 1}] {
			c.taken[ipvs.Key{Mark: mark}] = true
			c.ledger.addTiers(marked(port.Key, mark))
			return nil
		}
	}
	return fmt.Errorf("port %s is past the limit of %d with DSR or DR; use NAT for it", port.Key, firewall.TierMarks/2-1)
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
