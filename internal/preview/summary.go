package preview

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Effect is what becomes of one VIP, pool, peer or advertisement.
type Effect struct {
	// Action is "add", "change" or "remove".
	Action  string `json:"action"`
	Subject string `json:"subject"`
	Detail  string `json:"detail,omitempty"`
	// Disturbs says whose traffic suffers, if anyone's does.
	Disturbs string `json:"disturbs,omitempty"`
}

// diff returns an Effect for each item that differs. describe gets nil for one that is not there.
func diff[T any](now, then []T, subject func(T) string, describe func(before, after *T) (detail, disturbs string)) (effects []Effect) {
	pairs := map[string][2]*T{}
	for side, list := range [][]T{now, then} {
		for i, item := range list {
			pair := pairs[subject(item)]
			pair[side] = &list[i]
			pairs[subject(item)] = pair
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		e, before, after := Effect{Action: "change", Subject: name}, pairs[name][0], pairs[name][1]
		if before == nil {
			e.Action = "add"
		} else if after == nil {
			e.Action = "remove"
		}
		if !reflect.DeepEqual(before, after) {
			e.Detail, e.Disturbs = describe(before, after)
			effects = append(effects, e)
		}
	}
	return effects
}

// changedFields names those of two structs that differ, as the config does.
func changedFields[T any](before, after *T) string {
	if before == nil || after == nil {
		return ""
	}
	var names []string
	a, b := reflect.ValueOf(*before), reflect.ValueOf(*after)
	for _, field := range reflect.VisibleFields(a.Type()) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !reflect.DeepEqual(a.FieldByIndex(field.Index).Interface(), b.FieldByIndex(field.Index).Interface()) {
			names = append(names, strings.Replace(name, "site", "routes or TLS", 1))
		}
	}
	return strings.Join(names, ", ")
}

func summarize(now, then State, r status.Report) []Effect {
	return slices.Concat(
		diff(entries(now), entries(then), func(e model.Entry) string { return e.Address.String() }, func(before, after *model.Entry) (string, string) {
			return cmp.Or(changedFields(before, after), services(*cmp.Or(before, after))), disturbed(before, after, now, then, r)
		}),
		diff(now.Config.Pools, then.Config.Pools, func(p model.Pool) string { return "pool " + p.Name }, func(before, after *model.Pool) (string, string) {
			return changedFields(before, after), disturbedInPool(before, after, then.Config)
		}),
		diff(now.Config.BGP.Peers, then.Config.BGP.Peers, func(p model.BGPPeer) string { return "peer " + p.Name }, func(before, after *model.BGPPeer) (string, string) {
			return changedFields(before, after), map[bool]string{true: "its sessions may be reset on all nodes at once"}[before != nil]
		}),
		diff(now.Config.BGP.Advertisements, then.Config.BGP.Advertisements, func(a model.Advertisement) string { return "advertisement " + a.Name },
			func(before, after *model.Advertisement) (string, string) {
				return changedFields(before, after), map[bool]string{true: "routers may send its VIPs' clients another way"}[before != nil]
			}))
}

// entries leaves out in which form each was written.
func entries(s State) []model.Entry {
	list := slices.Clone(s.Config.VIPs)
	for i := range list {
		list[i].Short, list[i].Defaulted = false, false
	}
	return list
}

func services(e model.Entry) string {
	var names []string
	for _, name := range e.AllServices() {
		names = append(names, name.String())
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ", ")
}

func portsOf(s State, addr netip.Addr) []model.Port {
	if i := slices.IndexFunc(s.VIPs, func(v model.VIP) bool { return v.Address == addr }); i >= 0 {
		return s.VIPs[i].Ports
	}
	return nil
}

func disturbed(before, after *model.Entry, now, then State, r status.Report) string {
	if before == nil {
		return ""
	}
	var lost []string
	kept := portsOf(then, before.Address)
	for _, p := range portsOf(now, before.Address) {
		if !slices.ContainsFunc(kept, func(q model.Port) bool { return q.Key == p.Key && q.Owner == p.Owner }) {
			lost = append(lost, fmt.Sprint(p.Key.Address.Port(), "/", p.Key.Protocol))
		}
	}
	whom := "the clients of " + cmp.Or(services(*before), before.Address.String())
	if i := slices.IndexFunc(r.VIPs, func(v status.VIP) bool { return v.Address == before.Address }); i >= 0 && r.VIPs[i].OpenConnections() > 0 {
		whom += fmt.Sprintf(" (%d open connections on this node)", r.VIPs[i].OpenConnections())
	}
	for _, route := range before.Site.Routes {
		if after != nil && !slices.ContainsFunc(after.Site.Routes, func(r model.Route) bool { return r.String() == route.String() }) {
			lost = append(lost, "the route "+route.String())
		}
	}
	switch {
	case after == nil:
		return whom + " lose the address"
	case len(lost) > 0:
		return whom + " lose " + strings.Join(lost, ", ")
	case before.Method != after.Method || before.Interface != after.Interface || before.Announce != after.Announce || before.ProxyProtocol != after.ProxyProtocol ||
		!slices.Equal(before.Advertisements, after.Advertisements):
		return whom + " may be reset"
	case !slices.Equal(before.SourceRanges, after.SourceRanges) && len(after.SourceRanges) > 0:
		return whom + " outside the new ranges are shut out"
	case dropsBackends(portsOf(now, before.Address), kept):
		return whom + " lose backends, whose connections drain"
	}
	return ""
}

func dropsBackends(now, then []model.Port) bool {
	kept := map[netip.AddrPort]bool{}
	for _, p := range then {
		for _, b := range p.Backends {
			kept[b.Address] = true
		}
	}
	return slices.ContainsFunc(now, func(p model.Port) bool {
		return slices.ContainsFunc(p.Backends, func(b model.Backend) bool { return !kept[b.Address] })
	})
}

func disturbedInPool(before, after *model.Pool, then model.Config) string {
	if before == nil {
		return ""
	}
	used, strays := 0, 0
	for _, e := range then.VIPs {
		if _, had := model.PoolOf(e.Address, e.Lease, []model.Pool{*before}); had && e.Allocated {
			used += len(e.Services)
			if _, has := model.PoolOf(e.Address, e.Lease, then.Pools); !has {
				strays += len(e.Services)
			}
		}
	}
	switch {
	case strays > 0:
		return fmt.Sprintf("Services left with an address that no pool has: %d", strays)
	case used > 0 && after != nil && (before.Method != after.Method || before.Interface != after.Interface || before.Announce != after.Announce || !reflect.DeepEqual(before.Nodes, after.Nodes)):
		return fmt.Sprintf("Services whose clients may be reset: %d", used)
	}
	return ""
}
