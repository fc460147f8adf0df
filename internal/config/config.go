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

	"github.com/lbctl/lbctl/internal/model"
)

// Error is a fault at one place in a source.
type Error struct {
	// Key is the ConfigMap key, if the source has keys.
	Key string
	// Line counts from 1, and is 0 where there are no lines.
	Line int
	// VIP or Pool is the entry that the fault makes invalid, if that is known.
	VIP  netip.Addr
	Pool string
	// Services are those that the entry names, as far as it could be read.
	Services []model.Name
	// BGP means that it makes a peer or an advertisement invalid.
	BGP bool
	// Route means that only one of the VIP's routes is invalid.
	Route bool
	// Advisory means that no entry is invalid, and no old value is kept for it.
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
	model.Config
	Errors []Error
	// Manifest means that it came from a Kubernetes manifest.
	Manifest bool
	// method is the default one, or empty.
	method model.Method
}

// Vague reports whether a fault cannot be tied to an entry, so that any entry
// missing from the source may be missing by mistake.
func (r Result) Vague() bool {
	return slices.ContainsFunc(r.Errors, Error.Vague)
}

// Vague reports whether the fault cannot be tied to an entry.
func (e Error) Vague() bool { return !e.VIP.IsValid() && e.Pool == "" && !e.BGP && !e.Advisory }

// Over returns the config to run, given the last one run from this source. An
// invalid entry keeps its last good value; kept lists those.
func (r Result) Over(last model.Config) (next model.Config, kept []netip.Addr) {
	invalid, badRoute, invalidPool := map[netip.Addr]bool{}, map[netip.Addr]bool{}, map[string]bool{}
	for _, e := range r.Errors {
		invalid[e.VIP], badRoute[e.VIP] = invalid[e.VIP] || !e.Route, badRoute[e.VIP] || e.Route
		invalidPool[e.Pool] = true
	}
	vips, vague := byAddress(r.VIPs), r.Vague()
	for _, old := range last.VIPs {
		if vip, listed := vips[old.Address]; invalid[old.Address] || vague && !listed {
			vips[old.Address] = old
			kept = append(kept, old.Address)
		} else if listed && badRoute[old.Address] { // Which one it was cannot be told.
			vip.Site.Routes = keepRoutes(vip.Site.Routes, old.Site.Routes)
			vips[old.Address] = vip
		} else if vague && vip.Defaulted && old.Method == model.DSR { // The fault may hide the default, and a change would cut its connections.
			vip.Method = old.Method
			vips[old.Address] = vip
		}
	}
	next = model.Config{VIPs: sorted(vips), Neighbours: r.Neighbours, BGP: r.BGP}
	// A bad peer's name may be the very thing that is mistyped, so none goes until all are good.
	if vague || slices.ContainsFunc(r.Errors, func(e Error) bool { return e.BGP }) {
		next.BGP, _ = joinBGP(r.BGP, last.BGP)
	}
	listedPool, hadDSR := map[string]bool{}, map[string]bool{}
	for _, old := range last.Pools {
		hadDSR[old.Name] = old.Method == model.DSR
	}
	r.Pools = slices.Clone(r.Pools)
	for i, p := range r.Pools {
		if listedPool[p.Name] = true; vague && p.Method == "" && hadDSR[p.Name] {
			r.Pools[i].Method = model.DSR
		}
	}
	// A pool that was there first wins over one that would now overlap it.
	for _, old := range last.Pools {
		if invalidPool[old.Name] || vague && !listedPool[old.Name] {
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
	// Subject is a VIP, a pool, a peer or an advertisement.
	Subject string
	Cause   error
}

// Merge joins two sources. Where they clash, the first wins.
func Merge(first, second model.Config) (merged model.Config, clashes []Clash) {
	merged.Pools, clashes = joinPools(first.Pools, second.Pools)
	vips := byAddress(second.VIPs)
	for _, vip := range first.VIPs {
		if _, both := vips[vip.Address]; both {
			clashes = append(clashes, Clash{vip.Address.String(), errors.New("the address is listed in both; remove one of the two")})
		}
		vips[vip.Address] = vip
	}
	var names []string
	merged.BGP, names = joinBGP(first.BGP, second.BGP)
	for _, name := range names {
		clashes = append(clashes, Clash{name, errors.New("both have one of that name; remove or rename one")})
	}
	merged.VIPs, merged.Neighbours = sorted(vips), union(first.Neighbours, second.Neighbours)
	return merged, clashes
}

func joinPools(first, second []model.Pool) (pools []model.Pool, clashes []Clash) {
	set := newPoolSet()
	for _, p := range slices.Concat(first, second) {
		if err := set.add(p); err != nil {
			clashes = append(clashes, Clash{"pool " + p.Name, err})
		}
	}
	return set.pools, clashes
}

func byAddress(vips []model.Entry) map[netip.Addr]model.Entry {
	m := make(map[netip.Addr]model.Entry, len(vips))
	for _, vip := range vips {
		m[vip.Address] = vip
	}
	return m
}

func sorted(vips map[netip.Addr]model.Entry) []model.Entry {
	var list []model.Entry
	for _, vip := range vips {
		list = append(list, vip)
	}
	slices.SortFunc(list, func(a, b model.Entry) int { return a.Address.Compare(b.Address) })
	return list
}

func union(a, b []netip.Addr) []netip.Addr {
	all := slices.Concat(a, b)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}
