// Package neighbours carries the UDP heartbeat by which agents tell each other
// what they hold and how fit they are.
package neighbours

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/pkg/keepalived"
)

// Heartbeat is what an agent says. Agents of different versions read each
// other's, so fields may be added but never renamed or given a new meaning.
type Heartbeat struct {
	Node string `json:"node"`
	// Settings is equal on nodes that can elect together.
	Settings string `json:"settings"`
	Links    []Link `json:"links,omitempty"`
	// Unfitness is the sum of the node's handicaps. The lowest should hold.
	Unfitness int `json:"unfitness,omitempty"`
	// API means that the node is in touch with the API server.
	API bool `json:"api,omitempty"`
	// KnowsYou means that the sender's unicast adverts reach the receiver.
	KnowsYou bool `json:"knowsYou,omitempty"`
}

// The handicaps, spaced so that later versions can add some between them.
const (
	CutOff   = 10
	Drained  = 100
	Lacking  = 500 // in one group only; see Link.Lacks
	Stopping = 1000
)

// Link is one of a node's links.
type Link struct {
	Name    string                     `json:"name"`
	Subnets []netip.Prefix             `json:"subnets,omitempty"`
	Groups  map[uint8]keepalived.State `json:"groups,omitempty"`
	// Sizes has the number of VIPs in each group.
	Sizes map[uint8]int `json:"sizes,omitempty"`
	// Lacks marks the groups in which a neighbour can hold VIPs that this node
	// cannot, whose HAProxy is down, or in which its own pods are on their way out.
	Lacks map[uint8]bool `json:"lacks,omitempty"`
	// Moves asks that the named nodes hold these groups, during a rebalance.
	Moves map[uint8]string `json:"moves,omitempty"`
}

// VRIDs returns the link's groups in order.
func (l Link) VRIDs() []uint8 { return slices.Sorted(maps.Keys(l.Groups)) }

// Overlap reports whether two links' subnets show them to be on one LAN.
func Overlap(a, b []netip.Prefix) bool {
	return slices.ContainsFunc(a, func(p netip.Prefix) bool { return slices.ContainsFunc(b, p.Overlaps) })
}

// LinkLike returns the node's link on the same LAN as another node's. Names
// differ between machines, so they count only where subnets cannot tell.
func (h Heartbeat) LinkLike(other Link) (match Link) {
	for _, l := range h.Links {
		if Overlap(l.Subnets, other.Subnets) && (match.Name == "" || l.Name == other.Name) {
			match = l
		}
	}
	if i := slices.IndexFunc(h.Links, func(l Link) bool { return l.Name == other.Name }); match.Name == "" && i >= 0 {
		match = h.Links[i]
	}
	return match
}

// StateOf returns the node's state in a group on another node's link.
func (h Heartbeat) StateOf(link Link, vrid uint8) keepalived.State {
	return h.LinkLike(link).Groups[vrid]
}

// UnfitnessIn returns the node's handicaps in a group on another node's link.
func (h Heartbeat) UnfitnessIn(link Link, vrid uint8) int {
	if h.LinkLike(link).Lacks[vrid] {
		return h.Unfitness + Lacking
	}
	return h.Unfitness
}

// Unsettled reports whether the node asks for a move or lacks VIPs. Either can
// make some node stand aside for another that is no fitter otherwise.
func (h Heartbeat) Unsettled() bool {
	return slices.ContainsFunc(h.Links, func(l Link) bool { return len(l.Moves)+len(l.Lacks) > 0 })
}

// Count returns how many of the node's groups are in a state.
func (h Heartbeat) Count(state keepalived.State) (n int) {
	for _, l := range h.Links {
		for _, s := range l.Groups {
			if s == state {
				n++
			}
		}
	}
	return n
}

// Active reports whether the node takes part in any election.
func (h Heartbeat) Active() bool { return h.Count(keepalived.Master)+h.Count(keepalived.Backup) > 0 }

// Running reports whether a state is one of taking part in the election.
func Running(s keepalived.State) bool { return s == keepalived.Master || s == keepalived.Backup }

// A packet is a header, the Heartbeat as JSON, and if signed an HMAC-SHA256 of
// both. The header is "LBHB", the version, 1 if signed, and a sequence number.
const (
	magic      = "LBHB"
	version    = 1
	headerSize = len(magic) + 2 + 8
)

func encode(body []byte, sequence uint64, key []byte) []byte {
	packet := append([]byte(magic), version, byte(min(len(key), 1)))
	packet = append(binary.BigEndian.AppendUint64(packet, sequence), body...)
	if len(key) > 0 {
		packet = append(packet, sign(packet, key)...)
	}
	return packet
}

// decode checks a packet and returns its JSON body.
func decode(packet, key []byte) (body []byte, sequence uint64, err error) {
	if len(packet) < headerSize || !strings.HasPrefix(string(packet[:headerSize]), magic) {
		return nil, 0, errors.New("it sends something other than heartbeats; check --heartbeat-port on both nodes")
	}
	if v := packet[len(magic)]; v != version {
		return nil, 0, fmt.Errorf("its heartbeats are of version %d; upgrade this node", v)
	}
	end, signed := len(packet), packet[len(magic)+1]&1 != 0
	if signed {
		end = max(headerSize, end-sha256.Size)
	}
	if len(key) > 0 && (!signed || !hmac.Equal(packet[end:], sign(packet[:end], key))) {
		return nil, 0, errors.New("its heartbeats are not signed with our key; give both nodes the same --heartbeat-key-file")
	}
	return packet[headerSize:end], binary.BigEndian.Uint64(packet[len(magic)+2:]), nil
}

func parse(body []byte) (h Heartbeat, err error) {
	if err := json.Unmarshal(body, &h); err != nil {
		return h, errors.New("its heartbeats are malformed; check what else uses --heartbeat-port")
	}
	return h, nil
}

func sign(data, key []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(data)
	return mac.Sum(nil)
}
