package source

import (
	"hash/crc32"
	"maps"
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Merged is the config that all sources come to. No one changes it.
type Merged struct {
	model.Config
	// AllRead means that each source has been looked at, if only to find it gone.
	AllRead bool
	parts   []part
}

// MayList reports whether a VIP that is in no good entry could still be in a
// bad one, or in a source that has never been read whole.
func (m Merged) MayList(addr netip.Addr) bool {
	return slices.ContainsFunc(m.parts, func(p part) bool { return !p.whole || p.invalid[addr] })
}

// Seen returns the last version that was read of the source that users write in the cluster, or 0.
func (m Merged) Seen() uint64 {
	if i := slices.IndexFunc(m.parts, func(p part) bool { return p.editable() && p.InCluster() }); i >= 0 {
		return m.parts[i].seen
	}
	return 0
}

// FaultOf returns that of a bad entry which names a Service, if there is one.
func (m Merged) FaultOf(service model.Name) (fault problem.Problem, found bool) {
	for _, p := range m.parts {
		if fault, found = p.faults[service]; found {
			break
		}
	}
	return fault, found
}

// Invalid returns the VIPs whose entries are bad right now, in order.
func (m Merged) Invalid() (addresses []netip.Addr) {
	for _, p := range m.parts {
		addresses = slices.AppendSeq(addresses, maps.Keys(p.invalid))
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses
}

// Vague reports whether the sources may list VIPs whose very addresses this node does not know.
func (m Merged) Vague() bool {
	return !m.AllRead || !m.Whole() || slices.ContainsFunc(m.parts, func(p part) bool { return p.vague })
}

// Whole reports whether each source has, at some time, been read with no vague fault.
func (m Merged) Whole() bool {
	return !slices.ContainsFunc(m.parts, func(p part) bool { return !p.whole })
}

// Written returns the addresses that users have listed, in good entries or bad.
// whole is false if that may not be all of them.
func (m Merged) Written() (addresses map[netip.Addr]bool, whole bool) {
	addresses, whole = map[netip.Addr]bool{}, true
	for _, p := range m.parts {
		if p.editable() {
			maps.Copy(addresses, p.invalid)
			for _, vip := range p.good.VIPs {
				addresses[vip.Address] = true
			}
			whole = whole && p.whole
		}
	}
	return addresses, whole
}

// Origins returns the source of each VIP.
func (m Merged) Origins() map[netip.Addr]Source {
	origins := make(map[netip.Addr]Source, len(m.VIPs))
	for _, p := range slices.Backward(m.parts) {
		for _, vip := range p.good.VIPs {
			origins[vip.Address] = p.Source
		}
	}
	return origins
}

// Revision says how new the config from the cluster is.
func (m Merged) Revision() (r model.Revision) {
	for _, p := range m.parts {
		if p.InCluster() {
			r.Sources, r.Versions = crc32.Update(r.Sources, crc32.IEEETable, []byte(p.Name())), append(r.Versions, p.version)
		}
	}
	return r
}

// Saved returns what the next agent needs to start from this config.
func (m Merged) Saved() Saved {
	s := Saved{Entries: map[string]model.Config{}, Versions: map[string]uint64{}}
	for _, p := range m.parts {
		if p.whole {
			s.Entries[p.Name()], s.Versions[p.Name()] = p.good, p.version
		}
	}
	return s
}

// With returns the config as it would be with other content in one Editable source, which it
// names. Where there is a choice, a manifest replaces the one in the cluster, and a file the other.
func (m Merged) With(content config.Result) (merged model.Config, replaced string, clashes []problem.Problem) {
	parts := slices.Clone(m.parts)
	i := slices.IndexFunc(parts, func(p part) bool { return p.editable() && p.InCluster() == content.Manifest })
	if i < 0 {
		i = slices.IndexFunc(parts, part.editable)
	}
	parts[i].good = parts[i].Source.(Editable).Interpret(content).Config
	merged, clashes = merge(parts)
	return merged, parts[i].Name(), clashes
}
