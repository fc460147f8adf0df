package lab

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/arp"
)

// WatchARP has the client ask for some addresses ten times a second, which shows a holder that never puts them on a link.
// The function that it returns waits for one more answer for each, and fails the scenario if two machines
// took turns to answer for one. It returns the longest time that an address had no answer.
func (l *Lab) WatchARP(addresses ...string) (stop func() (silence time.Duration)) {
	l.T.Helper()
	var client *arp.Client
	l.must(l.asClient(func() error {
		link, err := net.InterfaceByName("lan-a")
		if err == nil {
			client, err = arp.Dial(link)
		}
		return err
	}))
	l.T.Cleanup(func() { _ = client.Close() })
	var (
		mu      sync.Mutex
		longest time.Duration
		heardAt = map[string]time.Time{}
		turns   = map[string][]string{}
	)
	go func() {
		for packet, _, err := client.Read(); err == nil; packet, _, err = client.Read() {
			if addr := packet.SenderIP.String(); slices.Contains(addresses, addr) {
				mu.Lock()
				if last, heard := heardAt[addr]; heard {
					longest = max(longest, time.Since(last))
				}
				heardAt[addr], turns[addr] = time.Now(), slices.Compact(append(turns[addr], packet.SenderHardwareAddr.String()))
				mu.Unlock()
			}
		}
	}()
	end := l.repeat(100*time.Millisecond, func() {
		for _, addr := range addresses {
			_ = client.Request(netip.MustParseAddr(addr)) // Silence shows a failure.
		}
	})
	awaitAnswers := func() {
		from := time.Now()
		l.Eventually("all addresses answer ARP", func() error {
			mu.Lock()
			defer mu.Unlock()
			if i := slices.IndexFunc(addresses, func(addr string) bool { return heardAt[addr].Before(from) }); i >= 0 {
				return fmt.Errorf("%s does not", addresses[i])
			}
			return nil
		})
	}
	awaitAnswers()
	return func() time.Duration {
		l.T.Helper()
		awaitAnswers()
		end()
		mu.Lock()
		defer mu.Unlock()
		for addr, macs := range turns {
			if len(macs) > len(l.Nodes)+1 { // Each node may have had its turn, and one of them again.
				l.T.Fatalf("%s was answered for by %v in turn", addr, macs)
			}
		}
		return longest
	}
}

// ForgetNeighbours empties the client's cache of MAC addresses.
func (l *Lab) ForgetNeighbours() {
	l.T.Helper()
	l.must(l.ip("neighbour flush dev lan-a\nneighbour flush dev lan-b"))
}

// SendTo has the client send all packets for the VIPs to one node, as a router may by its hash.
func (l *Lab) SendTo(n *Node, vips ...string) {
	l.T.Helper()
	for _, vip := range vips {
		l.must(l.ip(fmt.Sprintf("neighbour replace %s lladdr %s dev lan-a", vip, MAC(n.Number))))
	}
	l.T.Cleanup(func() { l.must(l.ip("neighbour flush dev lan-a nud permanent")) })
}
