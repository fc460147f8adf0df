package lan

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Neighbours returns up to limit machines that the kernel knows on a link, one address of each.
// It leaves out those that have one of the addresses in except.
func Neighbours(link string, except []netip.Addr, limit int) (found []netip.Addr) {
	iface, err := netlink.LinkByName(link)
	if err != nil {
		return nil
	}
	entries, _ := netlink.NeighList(iface.Attrs().Index, netlink.FAMILY_ALL) // A part of the list will do.
	known := map[string]bool{"": true}
	addressOf := func(e netlink.Neigh) netip.Addr {
		addr, _ := netip.AddrFromSlice(e.IP)
		return addr.Unmap()
	}
	for _, e := range entries {
		if slices.Contains(except, addressOf(e)) {
			known[string(e.HardwareAddr)] = true
		}
	}
	for _, e := range entries {
		if mac := string(e.HardwareAddr); !known[mac] && addressOf(e).IsGlobalUnicast() && len(found) < limit {
			found, known[mac] = append(found, addressOf(e)), true
		}
	}
	return found
}

// Reception is what Listen has found out.
type Reception struct {
	// Asked is how many machines were asked by address.
	Asked int
	// Answered means that the answer to a ping was delivered. Dropped means that
	// a peer's came in and was not, and Silent that no packet of any kind came in.
	Answered, Dropped, Silent bool
}

// Listen finds out whether this node receives on a link. It asks the peers, a few of the
// neighbours and all machines with IPv6 to say something. It takes up to about 300 ms.
func Listen(link string, peers []netip.Addr) (r Reception, err error) {
	const mostNeighbours = 8
	iface, err := net.InterfaceByName(link)
	if err != nil {
		return r, err
	}
	pinger, err := NewPinger()
	if err != nil {
		return r, err
	}
	defer pinger.Close()
	asked := slices.Concat(peers, Neighbours(link, peers, mostNeighbours))
	ping := func(wait func()) bool {
		for _, addr := range asked {
			pinger.Send(addr)
		}
		wait()
		return len(pinger.Answers()) > 0
	}
	// Most often a peer has died, and this settles it with no copy of the node's traffic.
	if r.Asked, r.Answered = len(asked), ping(func() { time.Sleep(roundTime) }); r.Answered {
		return r, nil
	}

	replies, err := openTaps(iface.Index, echoReplies, ipProtocols...)
	if err != nil {
		return r, err
	}
	defer func() { go replies.close() }() // Each takes the kernel tens of milliseconds.
	all, err := openTaps(iface.Index, anyPacket, append([]uint16{unix.ETH_P_ARP}, ipProtocols...)...)
	if err != nil {
		return r, err
	}
	defer func() { go all.close() }()
	r.Answered = ping(func() { Probe(link, asked) })
	r.Dropped = !r.Answered && replies.saw(pinger.token, peers...) // Where all nodes filter ping, only others answer.
	if r.Silent = !r.Answered && !all.saw(nil); r.Silent {         // A quiet LAN may have machines that this node has not met.
		pinger.Send(netip.IPv6LinkLocalAllNodes().WithZone(strconv.Itoa(iface.Index)))
		time.Sleep(roundTime / 2)
		r.Silent = !all.saw(nil)
	}
	return r, nil
}
