// Package status is what agents report of their VIPs, and what can be concluded from
// that. Its JSON form is a promise: fields may be added, but never changed.
package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/model/problem"
)

// Report is one agent's, or several merged.
type Report struct {
	Nodes    []Node            `json:"nodes"`
	Problems []problem.Problem `json:"problems"`
	VIPs     []VIP             `json:"vips"`
	Pools    []Pool            `json:"pools,omitempty"`
	Sessions []Session         `json:"sessions,omitempty"`
	// Pending are the Services of type LoadBalancer that wait for an address.
	Pending []Pending `json:"pending,omitempty"`
}

// Pending is a Service with no address.
type Pending struct {
	Service string `json:"service"`
	Reason  string `json:"reason"`
}

// Query asks an agent for more than it reports by itself.
type Query struct {
	// Service is the NAMESPACE/NAME of one that is to have a problem, if no VIP has it.
	Service string `json:"service,omitempty"`
	// Try are the VIPs whose ports and backends the node is to connect to.
	Try []netip.Addr `json:"try,omitempty"`
}

// Trial is how a TCP port has taken a connection from the reporting node. It is empty if none was tried.
type Trial string

// The outcomes.
const (
	Answers Trial = "answers"
	Refuses Trial = "refuses"
	Silent  Trial = "silent"
)

// Move is a change in who serves a VIP.
type Move struct {
	At   time.Time `json:"at"`
	From string    `json:"from"`
	// To is empty if From has withdrawn its BGP route.
	To     string `json:"to,omitempty"`
	Reason string `json:"reason"`
	// Gap is the time from the last advert of From to the takeover, in milliseconds. It is 0 if that is not known.
	Gap int64 `json:"gapMilliseconds,omitempty"`
}

func (m Move) String() string {
	switch {
	case m.To == "":
		return fmt.Sprintf("withdrawn by %s: %s", m.From, m.Reason)
	case m.Gap > 0:
		return fmt.Sprintf("moved from %s to %s in %d ms (%[1]s: %[4]s)", m.From, m.To, m.Gap, m.Reason)
	}
	return fmt.Sprintf("moved from %s to %s (%[1]s: %[3]s)", m.From, m.To, m.Reason)
}

// Complete reports whether a VIP that the report lacks can be taken not to exist.
func (r Report) Complete() bool {
	return !slices.ContainsFunc(r.Problems, func(p problem.Problem) bool {
		return p.Code == problem.NotReady || p.Code == problem.AgentUnreachable || p.Code == problem.AccessDenied || p.Code == problem.APIUnreachable
	})
}

// Node is an agent.
type Node struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Ready   bool   `json:"ready"`
	Drained bool   `json:"drained"`
	// Reason says why it is not Ready.
	Reason string `json:"reason,omitempty"`
	// SilentPeers counts the nodes that should run an agent, and whose heartbeats do not arrive.
	SilentPeers int `json:"silentPeers,omitempty"`
	// Config is the resourceVersion of the ConfigMap as the agent has last read it. The problems say what it has refused of that.
	Config uint64 `json:"configVersion,omitempty"`
	// Firewalld means that it ran there at the last checkup, and that lbctl opens no port in it.
	Firewalld bool `json:"firewalld,omitempty"`
}

// Problems reports an agent that is not ready, whose report may lack VIPs.
func (n Node) Problems() []problem.Problem {
	if n.Ready {
		return nil
	}
	return []problem.Problem{problem.New(problem.NotReady, n.Name, "%s; if that lasts, see the agent's other problems and its log", cmp.Or(n.Reason, "its agent is not ready"))}
}

// Pool is a stock of addresses.
type Pool struct {
	Name string `json:"name"`
	// Size is 0 with DHCP.
	Size float64 `json:"size"`
	Used int     `json:"used"`
	DHCP bool    `json:"dhcp,omitempty"`
}

// Session is one node's BGP session.
type Session struct {
	Node string `json:"node"`
	Peer string `json:"peer"`
	// Address is zero until an unnumbered peer has been found.
	Address netip.Addr `json:"address,omitzero"`
	Up      bool       `json:"up"`
	// Reason says why it is not Up, and the cure.
	Reason string `json:"reason,omitempty"`
	// Routes is how many the peer has been sent.
	Routes int `json:"routes"`
}

// Routing is how a VIP is announced by BGP.
type Routing struct {
	// Only means that it has no holder as well.
	Only bool `json:"only,omitempty"`
	// Nodes announce it.
	Nodes []string `json:"nodes"`
	// Withheld says why each of the other nodes does not.
	Withheld map[string]string `json:"withheld,omitempty"`
	// Elsewhere means that a node with no report could announce it, and has a session.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// VIP is one address, as the node in SeenFrom has it.
type VIP struct {
	Address  netip.Addr `json:"address"`
	SeenFrom string     `json:"seenFrom"`
	// Source names the file or the ConfigMap that lists it.
	Source    string    `json:"source"`
	Services  []Service `json:"services,omitempty"`
	Interface string    `json:"interface,omitempty"`
	VRID      uint8     `json:"vrid,omitempty"`
	// Holders should have one node.
	Holders []string `json:"holders"`
	// HeldElsewhere means that another node's adverts arrive, whether or not it is among Holders.
	HeldElsewhere bool   `json:"heldElsewhere,omitempty"`
	Ports         []Port `json:"ports,omitempty"`
	// Delegated means that kube-proxy or the CNI forwards for it.
	Delegated bool `json:"delegated,omitempty"`
	// Backup means that the reporting node could take it over.
	Backup bool `json:"backup,omitempty"`
	// OffSubnet means that it is in no subnet of its link, and is not declared as routed.
	OffSubnet bool `json:"offSubnet,omitempty"`
	// Moves are its latest, oldest first.
	Moves []Move `json:"moves,omitempty"`
	// BGP is nil unless it is announced by that.
	BGP *Routing `json:"bgp,omitempty"`
}

// Elected reports whether the VIP is to have a holder.
func (v VIP) Elected() bool { return v.BGP == nil || !v.BGP.Only }

// Announced reports whether the node that reports the VIP announces it by BGP.
func (v VIP) Announced() bool { return v.BGP != nil && slices.Contains(v.BGP.Nodes, v.SeenFrom) }

// Service is one that a VIP uses.
type Service struct {
	// Name is NAMESPACE/NAME.
	Name      string     `json:"name"`
	ClusterIP netip.Addr `json:"clusterIP,omitzero"`
	// ScaledToZero means that it exists, and has no endpoint at all.
	ScaledToZero bool `json:"scaledToZero,omitempty"`
}

// Port is one port of a VIP.
type Port struct {
	Port      uint16 `json:"port"`
	Protocol  string `json:"protocol"`
	Method    string `json:"method"`
	Scheduler string `json:"scheduler"`
	// Service is empty for fixed backends and for routes.
	Service string `json:"service,omitempty"`
	// Proxied means that HAProxy serves it rather than IPVS, and Present that this one has it.
	Proxied bool `json:"proxied"`
	Present bool `json:"present"`
	// Open means that the firewall lets it through: from SourceRanges alone, if Restricted.
	Open         bool           `json:"open"`
	Restricted   bool           `json:"restricted,omitempty"`
	SourceRanges []netip.Prefix `json:"sourceRanges,omitempty"`
	// Spread means that each connection is counted on its backend's node, as with DSR.
	Spread bool  `json:"spread,omitempty"`
	Tried  Trial `json:"tried,omitempty"`
	// Fragile says why a failover would cost open connections whose pod lives. It is empty if it would not.
	Fragile string `json:"fragile,omitempty"`
	Traffic
	Backends []Backend `json:"backends,omitempty"`
}

// Traffic is what has passed through one node. The totals start anew when they wrap, and when HAProxy reloads.
type Traffic struct {
	Active      int    `json:"activeConnections"`
	Connections uint64 `json:"connections"`
	BytesIn     uint64 `json:"bytesIn"`
	BytesOut    uint64 `json:"bytesOut"`
}

func (t Traffic) plus(other Traffic) Traffic {
	return Traffic{t.Active + other.Active, t.Connections + other.Connections, t.BytesIn + other.BytesIn, t.BytesOut + other.BytesOut}
}

// Backend is one backend of a port.
type Backend struct {
	Address netip.AddrPort `json:"address"`
	Service string         `json:"service,omitempty"`
	Node    string         `json:"node,omitempty"`
	Route   string         `json:"route,omitempty"`
	// InUse means that it should get new connections, and Present that it does.
	InUse   bool   `json:"inUse"`
	Present bool   `json:"present"`
	Reason  string `json:"reason"`
	// Foreign means that it is for another node to use, under a local traffic policy.
	Foreign bool `json:"foreign,omitempty"`
	// Direct means that it is reached by direct routing.
	Direct bool `json:"direct,omitempty"`
	// Tunnelled means that the way to its node is a tunnel.
	Tunnelled bool `json:"tunnelled,omitempty"`
	Active    int  `json:"activeConnections"`
	// Draining means that it is no longer listed, and stays for its open connections.
	Draining bool  `json:"draining,omitempty"`
	Tried    Trial `json:"tried,omitempty"`
	// TriedOn is set if that was on another node than the one that reports the VIP.
	TriedOn string `json:"triedOn,omitempty"`
	// Connections and BytesOut are totals of what has gone to it through this node, and come back.
	Connections uint64 `json:"-"`
	BytesOut    uint64 `json:"-"`
}

// Held reports whether the node that reports the VIP holds it.
func (v VIP) Held() bool { return slices.Contains(v.Holders, v.SeenFrom) }

// Traffic returns the sum over the ports.
func (v VIP) Traffic() (sum Traffic) {
	for _, p := range v.Ports {
		sum = sum.plus(p.Traffic)
	}
	return sum
}

// Backends counts the machines and pods behind the VIP. A healthy one is ready and in use on all its ports.
func (v VIP) Backends() (healthy, total int) {
	return CountBackends([]VIP{v}, func(Backend) bool { return true })
}

// CountBackends is that for some of the backends of several VIPs.
func CountBackends(vips []VIP, counts func(Backend) bool) (healthy, total int) {
	ailing := map[netip.Addr]bool{}
	for _, v := range vips {
		for _, p := range v.Ports {
			for _, b := range p.Backends {
				if !b.Foreign && !b.Draining && counts(b) {
					ailing[b.Address.Addr()] = ailing[b.Address.Addr()] || !b.InUse || b.Reason != "ready"
				}
			}
		}
	}
	for _, ails := range ailing {
		if !ails {
			healthy++
		}
	}
	return healthy, len(ailing)
}

// OpenConnections counts those that pass through the reporting node. What a former holder remembers of others is dead.
func (v VIP) OpenConnections() (n int) {
	for _, p := range v.Ports {
		if p.Spread || v.Held() || v.Announced() {
			n += p.Active
		}
	}
	return n
}

// Concerns reports whether a problem names the address, or a port of it.
func Concerns(p problem.Problem, addr netip.Addr) bool {
	return slices.ContainsFunc(strings.FieldsFunc(p.Subject+" "+p.Message, func(r rune) bool { return strings.ContainsRune(` ",;/`, r) }), func(word string) bool {
		withPort, _ := netip.ParseAddrPort(strings.TrimSuffix(word, ":"))
		return strings.TrimSuffix(word, ":") == addr.String() || word == addr.String() || withPort.Addr() == addr
	})
}
