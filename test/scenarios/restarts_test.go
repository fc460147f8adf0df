//go:build lab

package scenarios

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

var restartRounds = flag.Int("restart.rounds", 3, "how often TestAllAgentsAreKilledWhileTheConfigChanges kills them")

func TestAllAgentsAreKilledWhileTheConfigChanges(t *testing.T) {
	inModes(t, native, []mode{multicast, unicast}, 3, func(_ lab.T, l *lab.Lab, m mode) {
		l.Serve(vip, m.flags...)
		others := append([]string{sameGroup, vip6}, oneInEachGroup[1:]...)
		for range *restartRounds {
			stop := l.KeepConfiguring(150*time.Millisecond, func() lab.Data {
				entries := []string{entry(vip)}
				for _, addr := range others {
					if rand.IntN(2) == 0 {
						entries = append(entries, entry(addr))
					}
				}
				return full(entries...)
			})
			for _, n := range l.Nodes {
				n.AwaitMetric("lbctl_keepalived_loads_total", n.Metric("lbctl_keepalived_loads_total")+1)
			}
			for _, n := range l.Nodes {
				n.KillAgent()
			}
			for _, n := range l.Nodes {
				n.RestartAgent()
			}

			// Once every agent has started, what the killed ones left behind is gone.
			for _, n := range l.Nodes {
				n.AwaitLog("lbctl started")
			}
			watch := l.WatchHolders(append(others, vip)...)
			l.Served(vip)
			for _, n := range l.Nodes {
				n.AwaitMetric("lbctl_keepalived_loads_total", n.Metric("lbctl_keepalived_loads_total")+3)
			}
			stop()
			l.AwaitEligible(vip)
			l.Served(vip)
			watch()
		}
	})
}
