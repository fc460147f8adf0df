package peer

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// counter is a Transport that counts the packets for each address.
type counter struct {
	Transport
	sent map[netip.Addr]int
}

func (counter) Serve(func([]byte, netip.Addr))    {}
func (c counter) Send(_ []byte, _, to netip.Addr) { c.sent[to]++ }

func TestDistantPeersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 100
		c := counter{sent: map[netip.Addr]int{}}
		m := NewMesh(c, nil, nil)
		var peers []model.Peer
		for i := range byte(count) {
			peers = append(peers, model.Peer{Name: fmt.Sprint("node", i), Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, i})}})
		}
		m.SetPeers(nil, peers)
		reached := map[netip.Addr]bool{}
		for tick := range 2 * count {
			clear(c.sent)
			m.Send(model.Heartbeat{Node: "self"}, nil)
			time.Sleep(model.HeartbeatTick)
			if tick < count { // At first it watches all.
				continue
			}
			if len(c.sent) > 1+2*neighbours {
				t.Fatalf("it has sent to %d peers at once", len(c.sent))
			}
			for addr := range c.sent {
				reached[addr] = true
			}
		}
		if len(reached) != count {
			t.Errorf("a round has reached %d peers", len(reached))
		}
	})
}
