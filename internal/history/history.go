// Package history remembers how VIPs have moved on this node, and tells the log and the API server.
package history

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/status"
)

// mostEntries bounds the memory. One entry is a whole group's move.
const mostEntries = 100

// Recorder is safe for concurrent use.
type Recorder struct {
	Node string
	// Services returns those of a VIP.
	Services func(netip.Addr) []model.Name
	// Tell queues an Event on a Service, or with a zero one on the ConfigMap.
	Tell func(about model.Name, reason, message string)
	// Drained and Routing are polled.
	Drained func() bool
	Routing func() map[netip.Addr]*status.Routing
	Logger  *slog.Logger

	mu      sync.Mutex
	entries []entry

	// These belong to Run.
	drained   bool
	announced map[netip.Addr]bool
}

type entry struct {
	vips []netip.Addr
	status.Move
}

// Add records a move.
func (r *Recorder) Add(vips []netip.Addr, m status.Move) {
	r.mu.Lock()
	r.entries = append(r.entries[max(0, len(r.entries)-mostEntries+1):], entry{vips, m})
	r.mu.Unlock()
	reason := "Moved"
	if m.To == "" {
		reason = "Withdrawn"
	}
	for _, vip := range vips {
		r.Logger.Info("VIP "+m.String(), "vip", vip)
		services := r.Services(vip)
		if len(services) == 0 {
			services = []model.Name{{}}
		}
		for _, name := range services {
			r.Tell(name, reason, vip.String()+" "+m.String())
		}
	}
}

// Moves returns the latest of each VIP, oldest first.
func (r *Recorder) Moves() map[netip.Addr][]status.Move {
	r.mu.Lock()
	defer r.mu.Unlock()
	moves := map[netip.Addr][]status.Move{}
	for _, e := range r.entries {
		for _, vip := range e.vips {
			moves[vip] = append(moves[vip][max(0, len(moves[vip])-status.MostMoves+1):], e.Move)
		}
	}
	return moves
}

// Run records drains and withdrawn routes until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	r.drained = r.Drained()
	wait.UntilWithContext(ctx, func(context.Context) { r.poll() }, time.Second)
}

func (r *Recorder) poll() {
	drained := r.Drained()
	if drained && !r.drained {
		r.Tell(model.Name{}, "Drained", r.Node+" is drained or cordoned, and leaves its VIPs to other nodes")
	} else if !drained && r.drained {
		r.Tell(model.Name{}, "Undrained", r.Node+" may serve VIPs again")
	}
	announced, withdrawn := map[netip.Addr]bool{}, map[string][]netip.Addr{}
	for vip, routing := range r.Routing() {
		if announced[vip] = len(routing.Nodes) > 0; !announced[vip] && r.announced[vip] {
			withdrawn[routing.Withheld[r.Node]] = append(withdrawn[routing.Withheld[r.Node]], vip)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(withdrawn)) {
		r.Add(withdrawn[why], status.Move{At: time.Now(), From: r.Node, Reason: why})
	}
	r.drained, r.announced = drained, announced
}
