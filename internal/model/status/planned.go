package status

import "github.com/lbctl/lbctl/internal/model"

// Planned returns the part of a Port that its plan tells. A forwarder adds what the node really has.
func Planned(port model.Port) Port {
	out := Port{
		Port: port.Key.Address.Port(), Protocol: string(port.Key.Protocol), Method: string(port.Method), Scheduler: port.Scheduler, Service: port.Owner.String(),
		Proxied: port.Proxy != nil, Restricted: port.Restricted, SourceRanges: port.Sources,
	}
	for _, b := range port.Backends {
		out.Backends = append(out.Backends, Backend{
			Address: b.Address, Service: b.Service.String(), Node: b.Node, Route: b.Route, InUse: b.InUse, Reason: b.Reason, Foreign: b.Reason == model.Foreign,
		})
	}
	return out
}
