package ipam

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// dhcpLAN is an API server, and a DHCP server that leases by host name.
type dhcpLAN struct {
	*server
	passer *passer
	in     Input

	mu     sync.Mutex
	leases map[netip.Addr]model.Lease
}

func newDHCPLAN(t *testing.T, pools string, services ...string) *dhcpLAN {
	t.Helper()
	d := &dhcpLAN{server: &server{T: t, services: map[model.Name]informers.Record{}, between: func() error { return nil }}, leases: map[netip.Addr]model.Lease{}}
	d.passer, d.in = newPasser(d.server, newLeaser(d, func() {})), Input{Policy: policy(t, pools), Probe: func([]Held) map[netip.Addr]string { return nil }}
	for n, options := range services {
		d.put(service(n, options))
	}
	return d
}

func (d *dhcpLAN) Acquire(_ context.Context, _ string, lease model.Lease) (netip.Addr, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	addr, err := netip.ParseAddr(map[string]string{"s0-default": "10.0.9.0", "s1-default": "10.0.9.1", "s2-default": "10.0.9.2", "reserved": "10.0.0.3"}[lease.HostName])
	if err != nil {
		return addr, errors.New("silence")
	}
	d.leases[addr] = lease
	return addr, nil
}

func (d *dhcpLAN) Release(_ context.Context, vip model.Entry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.leases, vip.Address)
}

// run makes passes, and sums up the statuses and the server's leases.
func (d *dhcpLAN) run(passes int) string {
	for range passes {
		if _, err := d.passer.pass(d.Context(), d.list(), d.in, nil); err != nil {
			d.Fatal(err)
		}
		d.passer.leaser.work.Wait()
	}
	var outcomes []string
	for _, r := range d.list() {
		refusal, _ := Refusal(r)
		outcome := strings.Trim(fmt.Sprint(r.Ingress), "[]") + strings.TrimPrefix(string(refusal.Code), "Allocated")
		if _, notice := conditionOf(r, foreignCondition); notice {
			outcome += "!"
		}
		outcomes = append(outcomes, outcome)
	}
	return fmt.Sprint(strings.Join(outcomes, "|"), " ", slices.SortedFunc(maps.Keys(d.leases), netip.Addr.Compare))
}

func TestLeases(t *testing.T) {
	const (
		only     = "{name: d, dhcp: true}"
		optional = lan + ", {name: d, dhcp: true, onRequest: true}"
		kubeVIP  = "kube-vip.io/loadbalancerIPs=0.0.0.0"
		named    = " kube-vip.io/loadbalancerHostname="
	)
	for _, c := range []struct{ pools, services, want string }{
		{only, "|", "10.0.9.0|10.0.9.1 [10.0.9.0 10.0.9.1]"},
		{only, "share=k|share=k port=81", "10.0.9.0|10.0.9.0 [10.0.9.0]"},
		{only, named + "unknown|" + named + "reserved", "LeaseFailed|LeaseFailed [10.0.0.3]"},
		{only + ", " + lan, named + "unknown", "LeaseFailed []"},
		{only + ", {name: six, addresses: 'fd00::1'}", "dual", "fd00::1 10.0.9.0 [10.0.9.0]"},
		{optional, "field=0.0.0.0|" + kubeVIP + "|pool=d|", "10.0.9.0|10.0.9.1|10.0.9.2|10.0.0.1 [10.0.9.0 10.0.9.1 10.0.9.2]"},
		{optional, kubeVIP + ",::|" + named + "web|field=::", "10.0.9.0!|10.0.0.1!|InvalidRequest [10.0.9.0]"},
		{optional, kubeVIP + " status=10.0.7.7", "10.0.7.7 []"},
		{optional, kubeVIP + " kube-vip.io/hwaddr=00:00:6c:00:00:01|" + kubeVIP + " kube-vip.io/hwaddr=00:00:6c:00:00:01", "10.0.9.0|10.0.9.1! [10.0.9.0 10.0.9.1]"},
		{lan, kubeVIP, "NoPool []"},
	} {
		if got := newDHCPLAN(t, c.pools, strings.Split(c.services, "|")...).run(3); got != c.want {
			t.Errorf("%q from %q: got %s, want %s", c.services, c.pools, got, c.want)
		}
	}
}

func TestALeaseLastsAsLongAsItsServices(t *testing.T) {
	d := newDHCPLAN(t, "{name: d, dhcp: true}", "share=k", "share=k port=81", "")
	expect := func(passes int, want string) {
		t.Helper()
		if got := d.run(passes); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	remove := func(n int) { delete(d.services, service(n, "").Name) }
	expect(1, "|| [10.0.9.0 10.0.9.1 10.0.9.2]")
	remove(2)
	expect(1, "10.0.9.0|10.0.9.0 [10.0.9.0]")

	// This text is a promise to later versions. Never update it.
	const stored = "pool d leases it as da:2d:ac:06:47:ae with the host name s0-default"
	if c, _ := conditionOf(d.list()[1], leaseCondition); c.Message != stored {
		t.Errorf("the condition says %q", c.Message)
	}
	before := d.current
	d.current, d.version = nil, ""
	if d.run(1); !reflect.DeepEqual(d.current, before) {
		t.Errorf("the ledger was %v, and is rebuilt as %v", before, d.current)
	}

	d.in.Policy = policy(t, "{name: renamed, dhcp: true}")
	if d.run(1); d.current.Config().VIPs[0].Lease.Pool != "renamed" {
		t.Errorf("after a rename, the ledger is %v", d.current)
	}
	remove(0)
	expect(1, "10.0.9.0 [10.0.9.0]")
	remove(1)
	expect(1, " []")
}
