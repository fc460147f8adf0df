package bgp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbctl/lbctl/internal/announce/bgp/bird"
	"github.com/lbctl/lbctl/internal/model"
)

// complete fills in what a session leaves to the node.
func complete(s model.Session, node string, own []netip.Addr, links []model.Link) bird.Peer {
	ownOf := func(ipv4 bool) netip.Addr {
		if i := slices.IndexFunc(own, func(a netip.Addr) bool { return a.Is4() == ipv4 }); i >= 0 {
			return own[i]
		}
		return netip.Addr{}
	}
	sum := sha256.Sum256([]byte(node))
	s.RouterID = cmp.Or(s.RouterID, ownOf(true), netip.AddrFrom4([4]byte{10, sum[0], sum[1], sum[2]}))
	// iBGP needs no leave to go far. Nearby it is direct all the same, since a router expects that kind of BFD there.
	if s.Multihop = s.Multihop || s.Internal() && s.Interface == "" && !model.OnLink(s.Address, links); s.Multihop && s.BFD != (model.BFD{}) {
		s.Source = cmp.Or(s.Source, ownOf(s.Address.Is4()))
	}
	p := bird.Peer{Session: s, Unnumbered: !s.Address.IsValid()}
	for _, ipv4 := range []bool{true, false} {
		channel := bird.Channel{IPv4: ipv4}
		if s.Multihop && ipv4 != s.Address.Is4() {
			channel.NextHop = ownOf(ipv4)
		}
		if s.Carries(ipv4) {
			p.Channels = append(p.Channels, channel)
		}
	}
	return p
}

// preparePeers returns the peers that BIRD can run, and why each of the others cannot.
func (a *Announcer) preparePeers(in model.Announcement, links []model.Link) (peers []bird.Peer, faults map[string]error) {
	faults, passwords := map[string]error{}, map[string]string{}
	for _, s := range in.Sessions {
		p, err := complete(s, a.Node, in.NodeAddresses, links), error(nil)
		if s.PasswordFile != "" {
			if p.Password, faults[s.Name] = a.readPassword(s.PasswordFile); faults[s.Name] != nil {
				p.Password = a.passwords[s.Name]
			}
			if passwords[s.Name] = p.Password; p.Password == "" {
				continue
			}
		}
		if p.Unnumbered {
			p.Address, err = a.routers.on(s.Interface, a.states[s.Name].Established())
		} else if p.Multihop && p.BFD != (model.BFD{}) && !p.Source.IsValid() {
			err = fmt.Errorf("BFD over several hops needs an address of this node in the family of %s; set the peer's sourceAddress", p.Address)
		}
		if faults[s.Name] = cmp.Or(err, faults[s.Name]); err == nil {
			peers = append(peers, p)
		}
	}
	a.passwords = passwords
	return peers, faults
}

func (a *Announcer) readPassword(file string) (string, error) {
	text, err := a.Host.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("cannot read its password (%w); mount the Secret into lbctl's Pod, or correct passwordFile", err)
	}
	password := string(bytes.TrimRight(text, "\r\n"))
	if err := bird.CheckPassword(password); err != nil {
		return "", fmt.Errorf("cannot use %s: %w; choose another, here and on the router", file, err)
	}
	return password, nil
}

// uplinks names the links on which routers may send clients' packets.
func uplinks(in model.Announcement, links []model.Link, linkTo func(netip.Addr) int) (names []string) {
	toPeers := map[int]bool{}
	for _, s := range in.Sessions {
		if s.Interface == "" {
			toPeers[linkTo(s.Address)] = true
		}
	}
	for _, l := range links {
		if l.DefaultRoute || toPeers[l.Index] || slices.ContainsFunc(in.NodeAddresses, l.Has) || slices.ContainsFunc(in.Sessions, func(s model.Session) bool {
			return s.Interface == l.Name || s.VRF == l.Name || model.OnLink(s.Address, []model.Link{l})
		}) {
			names = append(names, l.Name)
		}
	}
	if len(names) == 0 { // The node must still forward for itself.
		return []string{"lo"}
	}
	return names
}

// silentAfter outlasts ARP's attempts, after which a router that is not there gives an error.
const silentAfter = 4 * time.Second

// diagnose says why a session is down. It has been in its phase for that long.
func diagnose(p bird.Peer, s bird.State, lasted time.Duration) string {
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(s.LastError, word) })
	}
	switch {
	case s.Phase == "Connect" && lasted >= silentAfter && p.Password != "":
		return "the router does not answer, as it would with a wrong password; check that it has the same, and that no firewall is between"
	case s.Phase == "Connect" && lasted >= silentAfter:
		return "the router does not answer; if it has a password, set passwordFile, and check that no firewall is between"
	case says("Received: Bad peer AS"):
		return fmt.Sprintf("wrong ASN: the router expects another than %d of this node; correct asn under bgp, or the router", p.LocalASN)
	case says("Bad peer AS"):
		return "wrong ASN: the router has another than the peer's asn; correct that"
	case says("Connection refused"):
		return fmt.Sprintf("refused: nothing listens on port %d; start BGP on the router, or correct the peer's address and port", p.Port)
	case says("reset by peer", "Connection closed", "Connection rejected", "collision", "Broken pipe"):
		return "refused: the router closes the connection; make this node its neighbour, and see that no other program here has a session with it"
	case says("No route to host", "unreachable"):
		return "no route: the router cannot be reached; check that it is up, and the peer's address"
	case says("No listening socket"):
		return fmt.Sprintf("port %d of this node is taken; choose another listenPort under bgp", p.ListenPort)
	case says("Cannot assign"):
		return fmt.Sprintf("this node does not have %s; correct the peer's sourceAddress", p.Source)
	case s.Phase == "Idle" && !p.Multihop && lasted >= silentAfter && !says("Received", "BGP Error"):
		return "no route: the router is on no link that is up; check the link and the peer's address, or set multihop"
	case s.LastError != "":
		return fmt.Sprintf("BIRD says %q; see the router's log", s.LastError)
	}
	return ""
}
