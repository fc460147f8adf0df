// Package config turns what users write into typed, validated values. It does
// no I/O. A bad entry yields an error that names its place and its cure, and
// does not affect the other entries.
package config

import (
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
	VIPs []VIP `json:"vips,omitempty"`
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
}

// Method is the way packets reach a backend.
type Method string

// NAT forwards through IPVS and masquerades.
const NAT Method = "NAT"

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
	// VIP is the entry that the fault spoils, if that is known.
	VIP     netip.Addr
	Message string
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
	if len(place) == 0 {
		return e.Message
	}
	return strings.Join(place, ", ") + ": " + e.Message
}

// Result is a parsed source: its good entries, and its faults.
type Result struct {
	Config
	Errors []Error
}

// Vague reports whether a fault cannot be tied to an address, so that any VIP
// missing from the source may be missing by mistake.
func (r Result) Vague() bool {
	return slices.ContainsFunc(r.Errors, func(e Error) bool { return !e.VIP.IsValid() })
}

// Over returns the config to run, given the last one run from this source. A
// spoiled entry keeps its last good value; kept lists those.
func (r Result) Over(last Config) (next Config, kept []netip.Addr) {
	spoiled := map[netip.Addr]bool{}
	for _, e := range r.Errors {
		spoiled[e.VIP] = true
	}
	vips, vague := byAddress(r.VIPs), r.Vague()
	for _, old := range last.VIPs {
		if _, listed := vips[old.Address]; spoiled[old.Address] || vague && !listed {
			vips[old.Address] = old
			kept = append(kept, old.Address)
		}
	}
	next = Config{VIPs: sorted(vips), Neighbours: r.Neighbours}
	if vague {
		next.Neighbours = union(r.Neighbours, last.Neighbours)
	}
	return next, kept
}

// Merge joins the two sources. Where both list a VIP the file wins; clashes
// lists those addresses.
func Merge(file, configMap Config) (merged Config, clashes []netip.Addr) {
	vips := byAddress(configMap.VIPs)
	for _, vip := range file.VIPs {
		if _, both := vips[vip.Address]; both {
			clashes = append(clashes, vip.Address)
		}
		vips[vip.Address] = vip
	}
	return Config{VIPs: sorted(vips), Neighbours: union(file.Neighbours, configMap.Neighbours)}, clashes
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
