package ipam

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Loss is something that a Service would not keep.
type Loss struct {
	Text string
	// Address is zero unless it is one that is lost.
	Address netip.Addr
}

// DryRun says what each Service would lose if lbctl took it over with these pools. It knows nothing of the LAN or of namespaces' labels.
func DryRun(records []informers.Record, pools []model.Pool, classes []string) map[model.Name][]Loss {
	policy := Policy{Pools: slices.Clone(pools), Classes: classes, FirstVRID: 100, LastVRID: 199, Reserved: func(netip.Addr) error { return nil }}
	for i, p := range policy.Pools {
		if len(p.NamespaceSelectors) > 0 {
			policy.Pools[i].Namespaces, policy.Pools[i].NamespaceSelectors = nil, nil
		}
	}
	losses := map[model.Name][]Loss{}
	for _, a := range assign(Ledger{}, records, policy).applicants {
		var notes []Loss
		for _, text := range a.notices() {
			notes = append(notes, Loss{Text: text})
		}
		if a.fault != (fault{}) && a.fault.reason != leasePending {
			notes = append(notes, Loss{Text: fmt.Sprintf("it will have %s: %s", a.fault.reason, a.fault.message)})
		}
		for _, addr := range a.Ingress {
			if addr.IsValid() && !slices.Contains(a.grant.Addresses(), addr) {
				notes = append(notes, Loss{fmt.Sprint("it will lose ", addr), addr})
			}
		}
		losses[a.Name] = notes
	}
	return losses
}
