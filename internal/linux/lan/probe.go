// Package lan finds out who else is on a link: who answers for an address or
// a ping, and who sends VRRP adverts. It can also tell where an answer gets lost.
package lan

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/net/ipv6"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Each address is asked for this often, this far apart.
const rounds, roundTime = 3, 70 * time.Millisecond

// Answer is what a probe found out about one address.
type Answer struct {
	// MACs are the machines that answered for it.
	MACs []string
	// Err is why the link could not be asked. One family can fail alone.
	Err error
}

// Answers has the Answer for each address.
type Answers map[netip.Addr]Answer

// asker speaks ARP or neighbour discovery on one link.
type asker interface {
	ask(netip.Addr) error
	announce(netip.Addr) error
	// hear reads one packet, and returns a zero address if it is no answer.
	hear() (netip.Addr, net.HardwareAddr, error)
	SetReadDeadline(time.Time) error
	Close() error
}

// openers are by whether the family is IPv4.
var openers = map[bool]func(*net.Interface) (asker, error){true: openARP, false: openNDP}

func ofFamily(addresses []netip.Addr, ipv4 bool) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(a netip.Addr) bool { return a.Is4() != ipv4 })
}

// Probe asks a link who has each address. It takes about 200 ms.
func Probe(link string, addresses []netip.Addr) Answers {
	var (
		families sync.WaitGroup
		mu       sync.Mutex
		answers  = Answers{}
	)
	for ipv4, open := range openers {
		family := ofFamily(addresses, ipv4)
		if len(family) == 0 {
			continue
		}
		families.Go(func() {
			macs := map[netip.Addr][]string{}
			iface, err := net.InterfaceByName(link)
			if err == nil && len(iface.HardwareAddr) == 6 { // off Ethernet there is no one to ask
				err = survey(open, iface, family, macs)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, addr := range family {
				answers[addr] = Answer{macs[addr], err}
			}
		})
	}
	families.Wait()
	return answers
}

func survey(open func(*net.Interface) (asker, error), iface *net.Interface, addresses []netip.Addr, answers map[netip.Addr][]string) error {
	a, err := open(iface)
	if err != nil {
		return err
	}
	defer func() { _ = a.Close() }()
	asked := map[netip.Addr]bool{}
	for _, addr := range addresses {
		asked[addr] = true
	}
	// Listen while asking, or a long list would overflow the socket.
	var listening errgroup.Group
	listening.Go(func() error {
		for {
			addr, mac, err := a.hear()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return nil
			} else if err != nil {
				return err
			}
			if asked[addr] && !slices.Contains(answers[addr], mac.String()) {
				answers[addr] = append(answers[addr], mac.String())
			}
		}
	})
	for range rounds {
		for _, addr := range addresses {
			if err == nil {
				err = a.ask(addr)
			}
		}
		time.Sleep(roundTime)
	}
	return errors.Join(err, a.SetReadDeadline(time.Now()), listening.Wait())
}

// resolver does without arp.Client, which needs an IPv4 address on the link and lists all of them to find one.
type resolver struct {
	*packet.Conn
	own net.HardwareAddr
}

func openARP(iface *net.Interface) (asker, error) {
	conn, err := packet.Listen(iface, packet.Datagram, unix.ETH_P_ARP, nil)
	return resolver{conn, iface.HardwareAddr}, err
}

// ask sends an RFC 5227 probe. Having no sender address, it changes no cache.
func (r resolver) ask(addr netip.Addr) error { return r.request(netip.IPv4Unspecified(), addr) }

func (r resolver) request(sender, addr netip.Addr) error {
	probe, err := arp.NewPacket(arp.OperationRequest, r.own, sender, make(net.HardwareAddr, len(r.own)), addr)
	if err != nil {
		return err
	}
	frame, err := probe.MarshalBinary()
	if err == nil {
		_, err = r.WriteTo(frame, &packet.Addr{HardwareAddr: ethernet.Broadcast})
	}
	return err
}

func (r resolver) hear() (netip.Addr, net.HardwareAddr, error) {
	var p arp.Packet
	frame := make([]byte, 64)
	n, _, err := r.ReadFrom(frame)
	if err != nil || p.UnmarshalBinary(frame[:n]) != nil || p.ProtocolType != unix.ETH_P_IP || bytes.Equal(p.SenderHardwareAddr, r.own) {
		return netip.Addr{}, nil, err
	}
	return p.SenderIP, p.SenderHardwareAddr, nil
}

type discovery struct {
	*ndp.Conn
	own net.HardwareAddr
}

func openNDP(iface *net.Interface) (asker, error) {
	conn, err := listenNDP(iface, ipv6.ICMPTypeNeighborAdvertisement)
	return discovery{conn, iface.HardwareAddr}, err
}

func listenNDP(iface *net.Interface, kind ipv6.ICMPType) (*ndp.Conn, error) {
	// The name becomes a zone. Go caches a name's index for a minute, in which the link may be made anew.
	byIndex := *iface
	byIndex.Name = strconv.Itoa(iface.Index)
	conn, _, err := ndp.Listen(&byIndex, ndp.LinkLocal)
	if err != nil {
		return nil, fmt.Errorf("no usable link-local IPv6 address: %w", err)
	}
	var only ipv6.ICMPFilter
	only.SetAll(true)
	only.Accept(kind)
	if err := conn.SetICMPFilter(&only); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (d discovery) ask(addr netip.Addr) error {
	group, err := ndp.SolicitedNodeMulticast(addr)
	if err != nil {
		return err
	}
	source := &ndp.LinkLayerAddress{Direction: ndp.Source, Addr: d.own}
	return d.WriteTo(&ndp.NeighborSolicitation{TargetAddress: addr, Options: []ndp.Option{source}}, nil, group)
}

func (d discovery) hear() (netip.Addr, net.HardwareAddr, error) {
	message, _, _, err := d.ReadFrom()
	if advert, ok := message.(*ndp.NeighborAdvertisement); ok {
		for _, option := range advert.Options {
			if target, ok := option.(*ndp.LinkLayerAddress); ok && !bytes.Equal(target.Addr, d.own) {
				return advert.TargetAddress.WithZone(""), target.Addr, nil
			}
		}
	}
	return netip.Addr{}, nil, err
}
