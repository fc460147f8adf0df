// Package plan decides where a VIP's packets go, and which addresses may be VIPs. Its functions
// are pure. Who holds a VIP is decided in package announce/vrrp/policy.
package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// draft is a VIP's plan in the making.
type draft struct {
	model.VIP
	reported map[problem.Problem]bool
}

// claim is a wish to serve a port.
type claim struct {
	port     model.Port
	backends map[netip.AddrPort]backend
	request  model.Request
	// local means that its policy is local. remote means that its pods must yet be reached from another node.
	local, remote bool
}

func (c claim) claimant() string {
	switch {
	case c.port.Proxy != nil:
		return "the routes"
	case c.port.Owner == model.Name{}:
		return "the fixed backends"
	}
	return "Service " + c.port.Owner.String()
}

// check returns the check of one of the claim's backends, if they have any.
func (c claim) check(backend netip.AddrPort) (check model.BackendCheck, checked bool) {
	if check = (model.BackendCheck{Backend: backend, Check: c.request.Check}); c.request.Method == model.PROXY {
		check.ProxyProtocol = c.request.ProxyProtocol
	}
	return check, check.Type != "" && c.port.Key.Protocol == model.TCP
}

// Forward plans one VIP. A port claimed twice stays with its last owner, or
// else goes to the first claim.
func Forward(entry model.Entry, in model.Snapshot, last model.Owners) model.VIP {
	vip := draft{model.VIP{Address: entry.Address, Pooled: entry.Allocated, ByBGP: entry.Announce.Routes(),
		Closed: len(entry.Services)+len(entry.Ports) > 0 || entry.Method == model.HTTP}, map[problem.Problem]bool{}}
	if entry.Method == model.Delegate {
		return vip.delegate(entry, in)
	}
	var order []model.PortKey
	claims := map[model.PortKey][]claim{}
	for _, c := range vip.claims(entry, in) {
		key := c.port.Key
		if claims[key] == nil {
			order = append(order, key)
		}
		if owner, had := last[key]; had && owner.Service == c.port.Owner {
			if c.request.BadMethod { // A change of method would cut its connections.
				c.request.Method = cmp.Or(owner.Method, c.request.Method)
			}
			claims[key] = slices.Insert(claims[key], 0, c)
		} else {
			claims[key] = append(claims[key], c)
		}
	}
	winners := make([]claim, len(order))
	for i, key := range order {
		winner := claims[key][0]
		for _, loser := range claims[key][1:] {
			vip.reportOn(loser.port.Owner, problem.PortClash, key, "refused for %s, since it serves %s; change one port, or use another VIP", loser.claimant(), winner.claimant())
		}
		winners[i] = winner
	}
	if vip.KeepsClient = entry.KeepsLocal(); vip.KeepsClient {
		vip.keepLocal(winners, in)
	}
	for _, winner := range winners {
		if port := vip.serve(winner, in); !vip.takesANodesPort(port, in) {
			vip.Ports = append(vip.Ports, port)
		}
	}
	if vip.bundle(); vip.NeedsUplinks() {
		vip.Uplinks = in.Uplinks
	}
	slices.SortFunc(vip.Probes, netip.Addr.Compare)
	vip.Probes = slices.Compact(vip.Probes)
	return vip.VIP
}

// delegate plans a VIP that is only held. With a local policy, that must be where its pods are.
func (v *draft) delegate(entry model.Entry, in model.Snapshot) model.VIP {
	claims := v.claims(entry, in)
	for _, c := range claims {
		for addr, b := range c.backends {
			if b.node.Name == "" { // as for Cilium's Ingress, which every node serves
				b.node = model.Node{Name: in.Self, Selected: true}
				c.backends[addr] = b
			}
		}
	}
	if v.Closed = false; entry.KeepsLocal() {
		v.keepLocal(claims, in)
	}
	return v.VIP
}

// serve plans a port by its method.
func (v *draft) serve(c claim, in model.Snapshot) model.Port {
	if c.port.Proxy != nil {
		return c.port
	}
	port := v.weigh(c, in)
	port.Method = c.request.Method
	switch tcp := port.Key.Protocol == model.TCP; {
	case tcp && (port.Method == model.PROXY || port.Method == model.HTTP):
		addProxy(&port, c)
	case c.local || port.Method == model.DSR || port.Method == model.DR:
		v.addTiers(&port, c, in)
	case tcp && in.IPVSContested && !v.busy(port, in): // The pod sees the node either way.
		addProxy(&port, c)
	}
	v.watchPods(&port, c, in)
	return port
}

func (v *draft) reportOn(service model.Name, code problem.Code, subject fmt.Stringer, format string, args ...any) {
	p := problem.New(code, subject, format, args...)
	if p.Service = service.String(); !v.reported[p] {
		v.Problems, v.reported[p] = append(v.Problems, p), true
	}
}

func (v *draft) claims(entry model.Entry, in model.Snapshot) (claims []claim) {
	request := model.Request{
		Method: entry.Method, ProxyProtocol: entry.ProxyProtocol, Scheduler: entry.Scheduler, Check: entry.Check, DrainTimeout: entry.DrainTimeout,
		Restricted: len(entry.SourceRanges) > 0, SourceRanges: entry.SourceRanges,
	}
	claims = v.siteClaims(entry, request, in)
	for _, fixed := range entry.Ports {
		claims = append(claims, claim{port: v.port(fixed.Protocol, fixed.Port, request), backends: fixedBackends(fixed, in), request: request})
	}
	for _, name := range entry.Services {
		if _, exists := in.Services[name]; entry.Allocated && !exists { // Its address is about to be released.
			continue
		}
		service, found := v.service(name, in)
		if !found {
			continue
		}
		if entry.Allocated {
			if service.LoadBalancer == nil { // its address is about to be released
				continue
			}
			// The allocator tells the Service what its pool does not allow.
			service.Ports = service.Ports[:min(len(service.Ports), cmp.Or(in.Pool.MaxPorts, len(service.Ports)))]
			// Whether the address is delegated is the ledger's to say, since the Service's status must agree.
			if request, _ = in.Pool.Narrow(service.Request, 0); request.Method == "" || request.Method == model.Delegate {
				request.Method = entry.Method
			}
			if service.LoadBalancer.Local && !entry.KeepsLocal() && request.Method == model.NAT { // Any node may hold it, yet its pods are to see the client.
				request.Method = model.DSR
			}
		}
		for _, sp := range service.Ports {
			p := v.port(model.Protocol(sp.Protocol), sp.Number, request)
			p.Owner, p.Persistence = name, cmp.Or(entry.Affinity, service.Affinity)
			backends := podBackends(service.Slices, sp, v.Address, in.Nodes)
			v.checkTargetPort(name, service, sp, p.Key, len(backends))
			v.screen(name, backends, in)
			claims = append(claims, claim{port: p, backends: backends, request: request})
		}
	}
	return claims
}

func (v *draft) checkTargetPort(name model.Name, service model.ServiceState, port model.ServicePort, subject fmt.Stringer, backends int) {
	if backends == 0 && hasEndpoints(service.Slices, v.Address) {
		v.reportOn(name, problem.PortMismatch, subject, "Service %s has pods, but none has a port for its port %d; make its targetPort the name or the number of a container's port", name, port.Number)
	}
}

// service finds a Service, or reports why not.
func (v *draft) service(name model.Name, in model.Snapshot) (service model.ServiceState, found bool) {
	if in.Services == nil {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s needs a cluster; pass --kubeconfig, or list fixed backends under ports", name)
	} else if service, found = in.Services[name]; !found {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s does not exist; create it, or correct its name and namespace", name)
	} else if len(service.Ports) == 0 {
		v.reportOn(name, problem.ServiceMissing, v.Address, "Service %s has no ports; add one to it", name)
	}
	return service, found
}

func (v *draft) port(protocol model.Protocol, number uint16, request model.Request) model.Port {
	key := model.PortKey{Protocol: protocol, Address: netip.AddrPortFrom(v.Address, number)}
	p := model.Port{Key: key, Balancer: model.Balancer{Scheduler: request.Scheduler, DrainTimeout: request.DrainTimeout}, Restricted: request.Restricted}
	for _, source := range request.SourceRanges {
		if source.Addr().Is4() != v.Address.Is4() {
			continue
		}
		if source.Bits() == 0 { // everyone, which an ipset cannot hold
			return model.Port{Key: key, Balancer: p.Balancer}
		}
		p.Sources = append(p.Sources, source)
	}
	return p
}
