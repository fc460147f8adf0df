package control

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model/status"
)

// Load is what still depends on a node.
type Load struct {
	Node    string `json:"node"`
	Drained bool   `json:"drained"`
	// VIPs has each that it holds or announces, and why no other node would take it. That is "" if one would.
	VIPs map[netip.Addr]string `json:"vips"`
	// Connections pass through it, and Backends in use run on it.
	Connections int `json:"connections"`
	Backends    int `json:"backends"`
}

func loadOf(node string, r status.Report, vips map[netip.Addr]string) Load {
	load := Load{Node: node, VIPs: vips, Drained: slices.ContainsFunc(r.Nodes, func(n status.Node) bool { return n.Drained })}
	for _, v := range r.VIPs {
		load.Connections += v.OpenConnections()
	}
	_, load.Backends = status.CountBackends(r.VIPs, func(b status.Backend) bool {
		return b.Node == node && (b.InUse || b.Active > 0 || b.Reason == "it is terminating")
	})
	return load
}

// Idle reports whether the node has no VIP, and carries no connection.
func (l Load) Idle() bool { return len(l.VIPs)+l.Connections == 0 }

// Stuck lists the VIPs that no other node would take, a line for each reason.
func (l Load) Stuck() (lines []string) {
	for why, vips := range l.byReason() {
		if why != "" {
			lines = append(lines, fmt.Sprintf("%s: %s", vips, why))
		}
	}
	slices.Sort(lines)
	return lines
}

// Movable lists the others.
func (l Load) Movable() string { return l.byReason()[""] }

func (l Load) byReason() map[string]string {
	const mostNamed = 10
	lists, texts := map[string][]string{}, map[string]string{}
	for _, vip := range slices.SortedFunc(maps.Keys(l.VIPs), netip.Addr.Compare) {
		lists[l.VIPs[vip]] = append(lists[l.VIPs[vip]], vip.String())
	}
	for why, list := range lists {
		if texts[why] = strings.Join(list[:min(len(list), mostNamed)], ", "); len(list) > mostNamed {
			texts[why] += fmt.Sprintf(" and %d more", len(list)-mostNamed)
		}
	}
	return texts
}

// Verdict says whether a reboot would cost clients anything.
func (l Load) Verdict() string {
	var left []string
	for what, n := range map[string]int{"VIPs": len(l.VIPs), "open connections": l.Connections, "backends in use": l.Backends} {
		if n > 0 {
			left = append(left, fmt.Sprint(what, ": ", n))
		}
	}
	if slices.Sort(left); len(left) == 0 {
		return l.Node + " is safe to reboot"
	}
	text := fmt.Sprintf("%s is not yet safe to reboot (%s)", l.Node, strings.Join(left, ", "))
	if l.Backends > 0 {
		text += `; evict its pods with "kubectl drain"`
	}
	return text
}
