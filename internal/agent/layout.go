package agent

import (
	"hash/crc32"
	"net/netip"
	"path/filepath"

	"github.com/lbctl/lbctl/internal/controller"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/peer"
	"github.com/lbctl/lbctl/internal/state"
)

// This file names what an installation keeps on a node. The names are a stored format.

func (o *Options) sets() firewall.Sets { return firewall.Sets{Prefix: o.Name()} }

// tables returns the routing tables, whose numbers come from the instance's name.
//
// IPVS balances a node's own connections even where the VIP is elsewhere. If it picks
// a backend on that very node, it keeps the packet's route, which leads out to the
// LAN. So own routes those packets locally beforehand. relay takes in the packets of
// direct routing. It lists each VIP, since a check of a packet's source may go by the mark too.
func (o *Options) tables(marks firewall.Marks) (own, relay host.LocalTable, loop host.Loop) {
	number := o.number()
	loop.Out, loop.In = o.sets().LoopLinks()
	loop.Table = host.LocalTable{Table: 110_000_000 + number, Mark: marks.Recirculated(), Mask: marks.Packet, OwnOnly: true}
	return host.LocalTable{Table: 108_000_000 + number, Mark: marks.Own(), Mask: marks.Packet, OwnOnly: true},
		host.LocalTable{Table: 109_000_000 + number, Mark: marks.Relayed(), Mask: marks.Packet}, loop
}

func (o *Options) number() int { return int(crc32.ChecksumIEEE([]byte(o.Instance)) % 1_000_000) }

// localRoutes are those of the VIPs that BGP announces.
func (o *Options) localRoutes() host.AnyIP { return host.AnyIP{Metric: 108_000_000 + o.number()} }

func (o *Options) birdDir() string { return filepath.Join(o.RunDir, "bird") }

func (o *Options) record() state.File[forwardipvs.Record] {
	return state.File[forwardipvs.Record](o.StateFile("owned.json"))
}

func (o *Options) lastGood() state.File[controller.LastGood] {
	return state.File[controller.LastGood](o.StateFile("last-good.json"))
}

// held is the record of the forwarder none.
func (o *Options) held() state.File[[]netip.Addr] {
	return state.File[[]netip.Addr](o.StateFile("held.json"))
}

func (o *Options) drained() state.File[bool] {
	return state.File[bool](o.StateFile("drained.json"))
}

func (o *Options) keys() state.File[peer.Keys] {
	return state.File[peer.Keys](o.StateFile("keys.json"))
}
