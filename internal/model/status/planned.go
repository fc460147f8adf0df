package status

import (
	"cmp"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
)

// Planned returns the part of a Port that its plan tells. A forwarder adds what the node really has.
func Planned(port model.Port) Port {
	out := Port{
		Port: port.Key.Address.Port(), Protocol: string(port.Key.Protocol), Method: string(port.Method), Scheduler: port.Scheduler, Service: port.Owner.String(),
		Proxied: port.Proxy != nil, Restricted: port.Restricted, SourceRanges: port.Sources, Fragile: fragile(port),
	}
	for _, b := range port.Backends {
		out.Backends = append(out.Backends, Backend{
			Address: b.Address, Service: b.Service.String(), Node: b.Node, Route: b.Route, InUse: b.InUse, Reason: b.Reason, Foreign: b.Reason == model.Foreign,
		})
	}
	return out
}

func fragile(port model.Port) string {
	switch {
	case port.Proxy != nil:
		return "they end at HAProxy on the node; the method DSR keeps them"
	case port.Tiers == nil:
		return "with NAT, only the node knows them; the method DSR keeps them"
	case !port.Tiers.LooksUp || port.Key.Protocol == model.SCTP:
		return "only a hash finds their backends again, which takes the scheduler mh and the same backends"
	}
	for _, hop := range port.Tiers.Hops {
		inUse := slices.ContainsFunc(port.Backends, func(b model.Backend) bool { return b.Node == hop.Node && b.InUse })
		if !hop.Verdict.Carries() && (inUse || hop.Verdict != model.Untested && !hop.Settling) {
			return "packets cannot be passed on unchanged to " + cmp.Or(hop.Node, "backends on no known node") + "; see what DSR needs"
		}
	}
	return ""
}
