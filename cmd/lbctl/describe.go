package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

// describe says how an entry was understood.
func describe(vip model.Entry) string {
	var parts []string
	for _, name := range vip.Services {
		parts = append(parts, "Service "+name.String())
	}
	for _, p := range vip.Ports {
		parts = append(parts, fmt.Sprintf("port %d/%s to %v", p.Port, p.Protocol, p.Backends))
	}
	for _, r := range vip.Site.Routes {
		parts = append(parts, fmt.Sprintf("route %s to %s", r, r.Target)+when(r.StripPrefix, " with its prefix stripped")+when(r.Target.Cookie != "", " by cookie"))
	}
	switch {
	case len(parts) == 0:
		parts = append(parts, "address only")
	case vip.Method == model.Delegate:
		parts = append(parts, "method Delegate")
	default:
		parts = append(parts, "method "+string(vip.Method)+when(vip.ProxyProtocol > 0, fmt.Sprint(" v", vip.ProxyProtocol)), "scheduler "+vip.Scheduler)
	}
	if site := vip.Site; len(site.Routes) > 0 {
		parts = append(parts, fmt.Sprint("HTTP on port ", cmp.Or(site.Port, 80))+when(len(site.Certificates) > 0, fmt.Sprintf(", HTTPS on port %d with %q", cmp.Or(site.TLSPort, 443), site.Certificates)))
	}
	if vip.Interface != "" {
		parts = append(parts, "interface "+vip.Interface)
	}
	if vip.Routed {
		parts = append(parts, "routed")
	}
	if vip.DrainTimeout != nil {
		parts = append(parts, "drain timeout "+vip.DrainTimeout.String())
	}
	if vip.Announce.Routes() {
		parts = append(parts, describeAnnounce(vip.Announce, vip.Advertisements))
	}
	if len(vip.SourceRanges) > 0 {
		parts = append(parts, fmt.Sprint("only from ", vip.SourceRanges))
	}
	if c := vip.Check; c.Type != "" {
		parts = append(parts, fmt.Sprintf("check %s every %s (timeout %s, rise %d, fall %d)", strings.TrimSpace(c.Type+" "+c.Path), c.Interval, c.Timeout, c.Rise, c.Fall))
	}
	return strings.Join(parts, ", ")
}

func describePool(p model.Pool) string {
	return commas(cmp.Or(when(p.DHCP, "leases by DHCP"), fmt.Sprint(p.Ranges)),
		when(p.AvoidBuggyIPs, "but none that ends in 0 or 255"), when(p.Priority > 0, fmt.Sprint("priority ", p.Priority)),
		when(len(p.Namespaces) > 0, fmt.Sprint("only for ", p.Namespaces)), when(len(p.NamespaceSelectors) > 0, fmt.Sprintf("for namespaces with %q", p.NamespaceSelectors)),
		when(len(p.ServiceSelectors) > 0, fmt.Sprintf("only for Services with %q", p.ServiceSelectors)), when(p.OnRequest, "on request"), when(p.Method != "", "method "+string(p.Method)),
		when(p.ShareAcrossNamespaces, "shared across namespaces"), when(p.Interface != "", "interface "+p.Interface),
		when(!p.Nodes.Empty(), "only on "+describeNodes(p.Nodes)), when(!p.PreferredNodes.Empty(), "preferably on "+describeNodes(p.PreferredNodes)), when(p.FailBack, "fails back"), when(p.Routed, "routed"),
		when(p.MaxPerNamespace > 0, fmt.Sprint("at most ", p.MaxPerNamespace, " for each namespace")), when(p.MaxPorts > 0, fmt.Sprint("at most ", p.MaxPorts, " ports")),
		when(len(p.AllowedMethods) > 0, fmt.Sprint("allows the methods ", p.AllowedMethods)), when(len(p.AllowedChecks) > 0, fmt.Sprint("allows the checks ", p.AllowedChecks)),
		when(len(p.BackendRanges) > 0, fmt.Sprint("only to backends in ", p.BackendRanges)),
		when(p.Announce.Routes(), describeAnnounce(p.Announce, p.Advertisements)))
}

func describeAnnounce(a model.Announce, advertisements []string) string {
	return "announced by BGP" + when(len(advertisements) > 0, fmt.Sprint(" as ", advertisements)) + when(a.Elects(), " and in layer 2")
}

func describePeer(p model.BGPPeer) string {
	valued := func(name string, v fmt.Stringer) string { return when(v.String() != "", name+" "+v.String()) }
	return commas(cmp.Or(valued("address", p.Address), "unnumbered"), when(p.Interface != "", "on "+p.Interface), fmt.Sprint("port ", p.Port),
		valued("ASN", p.ASN), valued("local ASN", p.LocalASN), valued("source", p.SourceAddress), valued("router ID", p.RouterID),
		when(p.Multihop, "multihop"), when(p.VRF != "", "VRF "+p.VRF), when(p.Family != "", "only "+p.Family),
		fmt.Sprintf("hold %s, keepalive %s, connect %s", p.HoldTime, p.KeepaliveTime, p.ConnectTime), when(p.PasswordFile != "", fmt.Sprintf("password from %q", p.PasswordFile)),
		when(p.BFD.Multiplier > 0, fmt.Sprintf("BFD %d x %s out and %s in", p.BFD.Multiplier, p.BFD.TransmitInterval, p.BFD.ReceiveInterval)), when(p.BFD.Passive, "passive"),
		when(p.GracefulRestart, "graceful restart"), when(!p.Nodes.Empty(), "only on "+describeNodes(p.Nodes)))
}

func describeAdvertisement(a model.Advertisement) string {
	metric := func(name string, value *uint32) string {
		return when(value != nil, fmt.Sprint(name, " ", *cmp.Or(value, new(uint32))))
	}
	return commas("to "+cmp.Or(strings.Join(a.Peers, " and "), "all peers"), fmt.Sprintf("as /%d and /%d", cmp.Or(a.AggregationLength, 32), cmp.Or(a.AggregationLengthV6, 128)),
		when(len(a.Communities) > 0, fmt.Sprint("communities ", a.Communities)), metric("local preference", a.LocalPreference), metric("MED", a.MED),
		when(a.Prepend > 0, fmt.Sprint("prepend ", a.Prepend)), when(a.Weighted, "weighted"))
}

// commas joins the parts that are not empty.
func commas(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

func describeNodes(set model.NodeSet) string {
	parts := slices.Clone(set.Names)
	for _, selector := range set.Selectors {
		parts = append(parts, fmt.Sprintf("nodes with %q", selector))
	}
	return strings.Join(parts, " or ")
}
