package ipvs

import (
	"errors"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

func marked(key ipvs.Key, mark uint32) ipvs.Key {
	key.Mark = mark
	return key
}

func portOf(key ipvs.Key) ipvs.Key { return marked(key, 0) }

func (f *Forwarder) inRange(mark uint32) bool { return mark-f.FirstMark < firewall.TierMarks }

// leaveTiers removes the ports that are to stop routing directly, or to do so with
// other marks. Their connections would go on being sent to nodes that no longer take them.
func (f *Forwarder) leaveTiers(vips []model.VIP, outcomes []model.Outcome) {
	left := false
	for i, vip := range vips {
		for _, port := range vip.Ports {
			if f.leavesTiers(port) {
				outcomes[i].Err = errors.Join(outcomes[i].Err, application{Forwarder: f, outcome: &outcomes[i], prune: true}.removePort(keyOf(port), true))
				delete(f.applied.vips, vip.Address)
				left = true
			}
		}
	}
	if left {
		time.Sleep(ipvs.ExpiryPause)
	}
}

func (f *Forwarder) leavesTiers(port model.Port) bool {
	mark := f.ledger.marks[keyOf(port)]
	return mark != 0 && (port.Tiers == nil || !f.inRange(mark))
}

// tiers applies a port's services that are found by mark. The set Inside is the
// kernel's record of them, and the set Second lets packets in.
func (a application) tiers(port model.Port) error {
	mark := a.ledger.marks[keyOf(port)]
	if mark == 0 {
		return nil // Its claim has failed, and says why.
	}
	second, inside := serviceOf(marked(keyOf(port), mark), port.Tiers.Second), serviceOf(marked(keyOf(port), mark+1), port.Tiers.Inside)
	if err := a.setMarked(firewall.Inside, inside.Key); err != nil {
		return err
	}
	if err := errors.Join(a.sync(inside), a.sync(second)); err != nil {
		return err
	}
	keys := map[bool]ipvs.Key{false: keyOf(port), true: second.Key}
	return errors.Join(a.setMarked(firewall.Sought, keys[isSought(port)]), a.setMarked(firewall.Sticky, keys[isSticky(port)]), a.setMarked(firewall.Second, second.Key))
}

func isSought(port model.Port) bool {
	return port.Tiers != nil && port.Tiers.LooksUp && port.Key.Protocol != model.SCTP
}

func isSticky(port model.Port) bool { return isSought(port) && port.Tiers.Sticky }

// setMarked leaves a port in a set with the key's mark, or with no mark takes it out.
func (a application) setMarked(set firewall.Set, key ipvs.Key) error {
	for m := range a.members[key.Address.Addr()] {
		if m.Set == set && portOf(m.Key) == portOf(key) && m.Key != key {
			if err := a.set(m, false); err != nil {
				return err
			}
		}
	}
	return a.set(firewall.Member{Set: set, Key: key}, key.Mark != 0)
}

func (a application) removeTiers(key ipvs.Key) error {
	if err := errors.Join(a.setMarked(firewall.Second, key), a.setMarked(firewall.Sought, key), a.setMarked(firewall.Sticky, key)); err != nil {
		return err
	}
	if mark := a.ledger.marks[key]; mark != 0 {
		if err := errors.Join(a.Table.Delete(marked(key, mark)), a.Table.Delete(marked(key, mark+1))); err != nil {
			return err
		}
	}
	return a.setMarked(firewall.Inside, key)
}
