package lan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// A speaker is forgotten after this silence, or after 4 of its intervals.
	speakerMemory = 5 * time.Second
	maxSpeakers   = 1024
)

// Speaker is another node that sends VRRP adverts.
type Speaker struct {
	Link   string
	VRID   uint8
	Source netip.Addr
	// Advertises is the first address in its adverts.
	Advertises netip.Addr
	Multicast  bool
}

// heard is what follows from a Speaker's last advert.
type heard struct {
	at, forget time.Time
	// succeeded is when any backup of the Speaker will have spoken, if it speaks no more.
	succeeded time.Time
}

// Adverts listens to VRRP, beside keepalived. It is safe for concurrent use.
type Adverts struct {
	v4 *ipv4.PacketConn
	v6 *ipv6.PacketConn // nil on a node without IPv6

	mu       sync.Mutex
	links    map[int]string // those joined, by index
	speakers map[Speaker]heard
}

// ListenAdverts starts to listen, on no link yet.
func ListenAdverts() (*Adverts, error) {
	a := &Adverts{links: map[int]string{}, speakers: map[Speaker]heard{}}
	conn, err := net.ListenPacket("ip4:112", "0.0.0.0")
	if err != nil {
		return nil, fmt.Errorf("listen for VRRP: %w", err)
	}
	a.v4 = ipv4.NewPacketConn(conn)
	err = a.v4.SetControlMessage(ipv4.FlagInterface|ipv4.FlagDst, true)
	go a.read(func(buffer []byte) (int, arrival, error) {
		n, control, source, err := a.v4.ReadFrom(buffer)
		control = cmp.Or(control, &ipv4.ControlMessage{})
		return n, arrival{control.IfIndex, source, control.Dst}, err
	})
	if conn, noIPv6 := net.ListenPacket("ip6:112", "::"); noIPv6 == nil {
		a.v6 = ipv6.NewPacketConn(conn)
		err = errors.Join(err, a.v6.SetControlMessage(ipv6.FlagInterface|ipv6.FlagDst, true))
		go a.read(func(buffer []byte) (int, arrival, error) {
			n, control, source, err := a.v6.ReadFrom(buffer)
			control = cmp.Or(control, &ipv6.ControlMessage{})
			return n, arrival{control.IfIndex, source, control.Dst}, err
		})
	}
	return a, err
}

// Close stops listening.
func (a *Adverts) Close() error {
	if a.v6 == nil {
		return a.v4.Close()
	}
	return errors.Join(a.v4.Close(), a.v6.Close())
}

// Join listens on a link too. It is safe to repeat.
func (a *Adverts) Join(link string) error {
	iface, err := net.InterfaceByName(link)
	if err != nil {
		return fmt.Errorf("interface %s: %w", link, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.links[iface.Index] = link
	// These fail if we have joined already, or if the link lacks the family.
	_ = a.v4.JoinGroup(iface, &net.IPAddr{IP: net.IPv4(224, 0, 0, 18)})
	if a.v6 != nil {
		_ = a.v6.JoinGroup(iface, &net.IPAddr{IP: net.ParseIP("ff02::12")})
	}
	return nil
}

// Speakers returns those heard lately, in no particular order.
func (a *Adverts) Speakers() (speakers []Speaker) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.speakers, func(_ Speaker, h heard) bool { return time.Now().After(h.forget) })
	for s := range a.speakers {
		speakers = append(speakers, s)
	}
	return speakers
}

// LastHeard returns when another node's last advert for a group arrived, or zero if none has lately.
func (a *Adverts) LastHeard(link string, vrid uint8) (last time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s, h := range a.speakers {
		if s.Link == link && s.VRID == vrid && h.at.After(last) {
			last = h.at
		}
	}
	return last
}

// Contender returns a Speaker that matches, and that is a master or may yet be succeeded by a backup.
func (a *Adverts) Contender(match func(Speaker) bool) (Speaker, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s, h := range a.speakers {
		if time.Now().Before(h.succeeded) && match(s) {
			return s, true
		}
	}
	return Speaker{}, false
}

// arrival is how a packet came.
type arrival struct {
	link int
	from net.Addr
	to   net.IP
}

func (a *Adverts) read(next func([]byte) (int, arrival, error)) {
	buffer := make([]byte, 2048)
	for {
		n, came, err := next(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if from, ok := came.from.(*net.IPAddr); ok && err == nil {
			addr, _ := netip.AddrFromSlice(from.IP)
			a.record(came, addr.Unmap(), buffer[:n])
		}
	}
}

// record takes an advert of VRRP version 2 or 3.
func (a *Adverts) record(came arrival, source netip.Addr, advert []byte) {
	const header = 8
	end := header + source.BitLen()/8
	if len(advert) < end {
		return
	}
	interval := time.Duration(advert[5]) * time.Second
	if advert[0]>>4 == 3 {
		interval = (time.Duration(advert[4]&0xf)<<8 | time.Duration(advert[5])) * 10 * time.Millisecond
	}
	first, _ := netip.AddrFromSlice(advert[header:end])
	a.mu.Lock()
	defer a.mu.Unlock()
	speaker := Speaker{a.links[came.link], advert[1], source, first, came.to.IsMulticast()}
	if _, known := a.speakers[speaker]; speaker.Link != "" && (known || len(a.speakers) < maxSpeakers) {
		wait := 4 * interval // three missed adverts and the skew
		if resigns := advert[2] == 0; resigns {
			wait = interval
		}
		a.speakers[speaker] = heard{time.Now(), time.Now().Add(max(speakerMemory, 4*interval)), time.Now().Add(wait)}
	}
}
