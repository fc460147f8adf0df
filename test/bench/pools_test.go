//go:build lab

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

func TestNewService(t *testing.T) {
	group = "pools"
	l := lab.New(t, lab.Options{})
	l.Configure(lab.Data{"lbctl.yaml": "pools: [{name: lan, addresses: 192.0.2.100-192.0.2.190}]"})
	l.StartAgents()
	const warmUp = 1 // the first installs the rules and starts keepalived
	for i := range warmUp + *rounds {
		addr := fmt.Sprint("192.0.2.", 100+i)
		start := time.Now()
		allocated := timed(func() {
			l.LoadBalancer(fmt.Sprint("s", i), "", l.Pods, lab.HTTP).Await("Allocated")
		})
		// Asking earlier would leave the client waiting for ARP's own retry, a second later.
		l.Holder(addr)
		l.Eventually("it answers", func() error {
			_, err := l.Client.Fetch(addr+":80", 100*time.Millisecond)
			return err
		})
		if answered := time.Since(start); i >= warmUp {
			recordTime("new Service: address in its status", noTarget, allocated)
			recordTime("new Service: first answer", time.Second, answered)
		}
		l.AwaitEligible(addr)
	}
}
