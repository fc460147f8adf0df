package ipvs

import (
	"errors"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/ipvs"
	"github.com/lbctl/lbctl/pkg/ipvs/ipvstest"
)

var errInjected = errors.New("injected")

type fakeSets map[firewall.Member]bool

func (s fakeSets) Load() ([]firewall.Member, error) { return slices.Collect(maps.Keys(s)), nil }

func (s fakeSets) Add(m firewall.Member) error {
	s[m] = true
	return nil
}

func (s fakeSets) Remove(m firewall.Member) error {
	delete(s, m)
	return nil
}

// rig is a Forwarder on a fake kernel.
type rig struct {
	*Forwarder
	kernel ipvstest.Kernel
	sets   fakeSets
}

func newRig(t *testing.T, o Options) *rig {
	t.Helper()
	r := &rig{sets: fakeSets{}}
	o.Table, o.Sets, o.FirstMark = ipvs.NewTable(&r.kernel, time.Minute), r.sets, firewall.TierMarks
	o.Record, o.OnRecord = state.File[Record](filepath.Join(t.TempDir(), "owned.json")), func(error) {}
	o.Prepare, o.Relay = func(firewall.Family) error { return nil }, func(netip.Addr, bool) error { return nil }
	var err error
	if r.Forwarder, err = New(o); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) apply(vip model.VIP) model.Outcome { return r.Apply([]model.VIP{vip}, true)[0] }

// natVIP returns 192.0.2.n with port 80, and a backend for each weight.
func natVIP(n byte, weights ...int) model.VIP {
	addr := netip.AddrFrom4([4]byte{192, 0, 2, n})
	port := model.Port{Key: model.PortKey{Protocol: model.TCP, Address: netip.AddrPortFrom(addr, 80)}, Balancer: model.Balancer{Scheduler: "rr"}}
	for i, weight := range weights {
		pod := netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}), 8080)
		port.Destinations, port.Backends = append(port.Destinations, model.Destination{Address: pod, Weight: weight}), append(port.Backends, model.Backend{Address: pod})
	}
	return model.VIP{Address: addr, Closed: true, Ports: []model.Port{port}}
}

func dsrVIP(n byte, weights ...int) model.VIP {
	vip := natVIP(n, weights...)
	vip.Uplinks, vip.Ports[0].Tiers = []string{"eth0"}, &model.Tiers{Second: vip.Ports[0].Balancer, Inside: vip.Ports[0].Balancer}
	return vip
}

func TestClearingConntrackIsRetriedUntilItSucceeds(t *testing.T) {
	answers := []error{errInjected, errInjected, nil}
	r := newRig(t, Options{ForgetRelayed: func() (err error) {
		if len(answers) == 0 {
			t.Fatal("conntrack was cleared with no need")
		}
		err, answers = answers[0], answers[1:]
		return err
	}})
	r.apply(dsrVIP(10, 1, 1))
	for i, want := range []error{errInjected, errInjected, nil, nil} {
		if err := r.apply(dsrVIP(10, 1, 0)).Err; !errors.Is(err, want) {
			t.Errorf("attempt %d: got %v, want %v", i, err, want)
		}
	}
	if len(answers) > 0 {
		t.Error("conntrack was never cleared")
	}
}

func TestAStuckObserveDelaysNoEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		stuck := &ipvstest.Kernel{Fail: func() error {
			<-release
			return nil
		}}
		r := newRig(t, Options{Reader: ipvs.NewTable(stuck, 0)})
		r.apply(natVIP(10, 1, 1))
		go r.Observe([]model.VIP{natVIP(10, 1, 1)})
		synctest.Wait()

		if err := errors.Join(r.Refresh(), r.apply(natVIP(10, 1, 0)).Err); err != nil || r.Flushed() {
			t.Errorf("got %v, or the table seems empty", err)
		}
		if got := r.kernel.Dump(); !slices.Equal(got, []string{"192.0.2.10:80/TCP rr 0s 10.0.0.1:8080=1"}) {
			t.Errorf("the kernel has %q", got)
		}
		close(release)
	})
}

func TestTheNearestSchedulerStandsIn(t *testing.T) {
	r, vip := newRig(t, Options{}), natVIP(10, 1)
	vip.Ports[0].Scheduler = "sed" // This kernel lacks lc too.
	for range 2 {
		outcome := r.apply(vip)
		if outcome.Err != nil || !outcome.Ready || len(outcome.Problems) != 1 || outcome.Problems[0].Subject != "ip_vs_sed" {
			t.Errorf("got %+v", outcome)
		}
	}
	if got := r.kernel.Dump(); !slices.Equal(got, []string{"192.0.2.10:80/TCP rr 0s 10.0.0.1:8080=1"}) {
		t.Errorf("the kernel has %q", got)
	}
}
