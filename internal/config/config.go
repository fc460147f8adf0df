// Package config turns what users write into typed, validated values. It does
// no I/O. A bad entry yields an error that names its place and its cure, and
// does not affect the other entries.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Config is the valid content of one source, or of several merged. Its JSON
// form is part of the state directory's format.
type Config struct {
	VIPs  []VIP  `json:"vips,omitempty"`
	Pools []Pool `json:"pools,omitempty"`
	// Neighbours are other agents' addresses, for nodes with no cluster.
	Neighbours []netip.Addr `json:"neighbours,omitempty"`
}

// VIP is one virtual address. With neither Services nor Ports it is only held.
type VIP struct {
	Address   netip.Addr       `json:"address"`
	Services  []informers.Name `json:"services,omitempty"`
	Ports     []Port           `json:"ports,omitempty"`
	Method    Method           `json:"method"`
	Scheduler string           `json:"scheduler"`
	// Interface is empty if lbctl is to choose one.
	Interface string `json:"interface,omitempty"`
	// Check is the zero value if single backends are not checked.
	Check Check `json:"check,omitzero"`
	// SourceRanges, if any, are the only clients that may connect.
	SourceRanges []netip.Prefix `json:"sourceRanges,omitempty"`
	// ProxyProtocol is the version of the header that method PROXY sends, or 0 for none.
	ProxyProtocol int `json:"proxyProtocol,omitempty"`
	// Site is for method HTTP.
	Site Site `json:"site,omitzero"`
	// Affinity, if set, replaces that of the Services.
	Affinity time.Duration `json:"affinity,omitempty"`

	// Short means that it was written in the short form.
	Short bool `json:"-"`

	// Allocated means that it comes from a pool. Each Service then has its own
	// Request, in place of the method, scheduler, check and source ranges above.
	Allocated bool `json:"allocated,omitempty"`
	// VRID is that of its own election, or 0 if it is in a group.
	VRID uint8 `json:"vrid,omitempty"`
}

// Method is the way packets reach a backend.
type Method string

// The methods.
const (
	// NAT forwards through IPVS and masquerades.
	NAT Method = "NAT"
	// DSR routes packets to the pod's node, which replies to the client itself.
	DSR Method = "DSR"
	// DR routes packets to backends that have the VIP themselves.
	DR Method = "DR"
	// PROXY goes through HAProxy, which names the client in a PROXY protocol header.
	PROXY Method = "PROXY"
	// HTTP goes through HAProxy, by host and path.
	HTTP Method = "HTTP"
)

// Port is a port with fixed backends.
type Port struct {
	Port     uint16           `json:"port"`
	Protocol ipvs.Protocol    `json:"protocol"`
	Backends []netip.AddrPort `json:"backends,omitempty"`
}

// Check says how to test a TCP backend.
type Check struct {
	// Type is tcp, http or https.
	Type     string        `json:"type"`
	Path     string        `json:"path,omitempty"`
	Interval time.Duration `json:"interval"`
	Timeout  time.Duration `json:"timeout"`
	// Rise and Fall are how many results in a row change the verdict.
	Rise int `json:"rise"`
	Fall int `json:"fall"`
}

// Error is a fault at one place in a source.
type Error struct {
	// Key is the ConfigMap key, if the source has keys.
	Key string
	// Line counts from 1, and is 0 where there are no lines.
	Line int
	// VIP or Pool is the entry that the fault spoils, if that is known.
	VIP  netip.Addr
	Pool string
	// Route means that it spoils only one of the VIP's routes.
	Route bool
	// Advisory means that it spoils nothing, and no old value is kept for it.
	Advisory bool
	Message  string
}

func (e Error) Error() string {
	var place []string
	if e.Key != "" {
		place = append(place, "key "+quote(e.Key))
	}
	if e.Line > 0 {
		place = append(place, fmt.Sprintf("line %d", e.Line))
	}
	if e.VIP.IsValid() && e.VIP.String() != e.Key {
		place = append(place, "VIP "+e.VIP.String())
	}
	if e.Pool != "" {
		place = append(place, "pool "+e.Pool)
	}
	if len(place) == 0 {
		return e.Message
	}
	return strings.Join(place, ", ") + ": " + e.Message
}

// Result is a parsed source: its good entries, and its faults.
type Result struct {
	Config
	Errors []Error
	// Manifest means that it came from a Kubernetes manifest.
	Manifest bool
}

// Vague reports whether a fault cannot be tied to an entry, so that any entry
// missing from the source may be missing by mistake.
func (r Result) Vague() bool {
	return slices.ContainsFunc(r.Errors, func(e Error) bool { return !e.VIP.IsValid() && e.Pool == "" && !e.Advisory })
}

// Over returns the config to run, given the last one run from this source. A
// spoiled entry keeps its last good value; kept lists those.
func (r Result) Over(last Config) (next Config, kept []netip.Addr) {
	spoiled, badRoute := map[netip.Addr]bool{}, map[netip.Addr]bool{}
	for _, e := range r.Errors {
		spoiled[e.VIP], badRoute[e.VIP] = spoiled[e.VIP] || !e.Route, badRoute[e.VIP] || e.Route
	}
	vips, vague := byAddress(r.VIPs), r.Vague()
	for _, old := range last.VIPs {
		if vip, listed := vips[old.Address]; spoiled[old.Address] || vague && !listed {
			vips[old.Address] = old
			kept = append(kept, old.Address)
		} else if listed && badRoute[old.Address] { // Which one it was cannot be told.
			vip.Site.Routes = keepRoutes(vip.Site.Routes, old.Site.Routes)
			vips[old.Address] = vip
		}
	}
	next = Config{VIPs: sorted(vips), Neighbours: r.Neighbours}
	// A pool that was there first wins over one that would now overlap it.
	for _, old := range last.Pools {
		listed := slices.ContainsFunc(r.Pools, func(p Pool) bool { return p.Name == old.Name })
		if slices.ContainsFunc(r.Errors, func(e Error) bool { return e.Pool == old.Name }) || vague && !listed {
			next.Pools = append(next.Pools, old)
		}
	}
	next.Pools, _ = joinPools(next.Pools, r.Pools)
	if vague {
		next.Neighbours = union(r.Neighbours, last.Neighbours)
	}
	return next, kept
}

// Clash is an entry that lost in a Merge.
type Clash struct {
	// Subject is a VIP or a pool.
	Subject string
	Cause   error
}

// Merge joins two sources. Where they clash, the first wins.
func Merge(first, second Config) (merged Config, clashes []Clash) {
	merged.Pools, clashes = joinPools(first.Pools, second.Pools)
	vips := byAddress(second.VIPs)
	for _, vip := range first.VIPs {
		if _, both := vips[vip.Address]; both {
			clashes = append(clashes, Clash{vip.Address.String(), errors.New("the address is listed in both; remove one of the two")})
		}
		vips[vip.Address] = vip
	}
	merged.VIPs, merged.Neighbours = sorted(vips), union(first.Neighbours, second.Neighbours)
	return merged, clashes
}

func joinPools(first, second []Pool) (pools []Pool, clashes []Clash) {
	pools = slices.Clone(first)
	for _, p := range second {
		var err error
		if pools, err = addPool(pools, p); err != nil {
			clashes = append(clashes, Clash{"pool " + p.Name, err})
		}
	}
	return pools, clashes
}

func byAddress(vips []VIP) map[netip.Addr]VIP {
	m := make(map[netip.Addr]VIP, len(vips))
	for _, vip := range vips {
		m[vip.Address] = vip
	}
	return m
}

func sorted(vips map[netip.Addr]VIP) []VIP {
	var list []VIP
	for _, vip := range vips {
		list = append(list, vip)
	}
	slices.SortFunc(list, func(a, b VIP) int { return a.Address.Compare(b.Address) })
	return list
}

func union(a, b []netip.Addr) []netip.Addr {
	all := slices.Concat(a, b)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}
