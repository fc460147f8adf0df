package lookup

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	// settleTime lets the kernel add a connection before its packets go on.
	settleTime = 10 * time.Millisecond
	// A reset is dropped after resetLife. IPVS heeds one whatever its sequence number, and by then the port may have a new connection.
	resetLife = 100 * time.Millisecond
)

// found is the packets of a question that has been answered, and where they go.
type found struct {
	packets []firewall.Packet
	to      model.Destination
}

// release is those whose connections were given to the kernel at one time.
type release struct {
	found   []found
	addedAt time.Time
}

// release lets packets go on. That takes longer than all else, so it must not keep answers from being read.
func (f *Finder) release(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-f.releases:
			time.Sleep(settleTime - time.Since(r.addedAt))
			for time.Since(r.addedAt) < patience && f.backup.Busy() {
				time.Sleep(settleTime)
			}
			for _, found := range r.found {
				for _, p := range found.packets {
					f.passOn(p, found.to)
				}
			}
		}
	}
}

func (f *Finder) passOn(p firewall.Packet, to model.Destination) {
	if p.Protocol == unix.IPPROTO_UDP && !p.Error { // It has yet to pass IPVS.
		f.verdicts.Accept(p)
		return
	}
	send := f.SendVia
	if to.Tunnel {
		send = f.SendWrapped
	}
	if f.verdicts.Drop(p); !p.Stray && (!p.Last || time.Since(p.At) < resetLife) {
		_ = send(p.Data, to.Address.Addr()) // If that fails, the client sends it again.
	}
}
