package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestPodsOnUnusualHosts(t *testing.T) {
	w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}, endpoints: []model.Endpoint{pod("1 a rs"), pod("2 b rs"), pod("3 b rs")}}
	for name, c := range map[string]struct {
		method model.Method
		change func(*model.Snapshot)
		want   string
	}{
		"NAT connects to one pod of each node": {model.NAT, func(*model.Snapshot) {},
			"[10.0.0.1:80=1 10.0.0.2:80=1 10.0.0.3:80=1] [{192.0.2.1 10.0.0.1:80 true} {192.0.2.2 10.0.0.2:80 true}] near [] of [], proxied false"},
		"a policy may keep nodes from the pods of DSR": {model.DSR, func(*model.Snapshot) {},
			"[10.0.0.1:80=1 10.0.0.2:80=1 10.0.0.3:80=1] [{192.0.2.1 10.0.0.1:80 false} {192.0.2.2 10.0.0.2:80 false}] near [10.0.0.1] of [10.0.0.1], proxied false"},
		"unreachable pods are still probed": {model.NAT, func(s *model.Snapshot) { s.Health.Unreachable = map[netip.Addr]bool{addr("192.0.2.2"): true} },
			"[10.0.0.1:80=1 10.0.0.2:80=0 10.0.0.3:80=0] [{192.0.2.1 10.0.0.1:80 true} {192.0.2.2 10.0.0.2:80 true}] near [] of [], proxied false"},
		"host routing masquerades, and is still probed": {model.DSR, func(s *model.Snapshot) { s.Health.Bypassed = true },
			"[10.0.0.1:80=1 10.0.0.2:80=1 10.0.0.3:80=1] [{192.0.2.1 10.0.0.1:80 false} {192.0.2.2 10.0.0.2:80 false}] near [] of [10.0.0.1], proxied false"},
		"kube-router": {model.NAT, func(s *model.Snapshot) { s.IPVSContested = true },
			"[10.0.0.1:80=1 10.0.0.2:80=1 10.0.0.3:80=1] [{192.0.2.1 10.0.0.1:80 true} {192.0.2.2 10.0.0.2:80 true}] near [] of [], proxied true"},
		"but HAProxy would hide the client from a policy": {model.DSR, func(s *model.Snapshot) { s.IPVSContested = true },
			"[10.0.0.1:80=1 10.0.0.2:80=1 10.0.0.3:80=1] [{192.0.2.1 10.0.0.1:80 false} {192.0.2.2 10.0.0.2:80 false}] near [10.0.0.1] of [10.0.0.1], proxied false"},
	} {
		entry := model.Entry{Address: addr("192.0.2.10"), Method: c.method, ProxyProtocol: 1, Services: []model.Name{{Name: "web"}}}
		in := w.snapshot("a", entry)
		c.change(&in)
		vip := Forward(entry, in, nil)
		port := vip.Ports[0]
		if got := fmt.Sprintf("%v %v near %v of %v, proxied %t", listed(port.Balancer), vip.Pods, port.Near, vip.OwnPods, port.Proxy != nil); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
		if port.Proxy != nil && port.Proxy.Routes[0].Backend.ProxyProtocol != 0 {
			t.Errorf("%s: the pods get a PROXY header", name)
		}
	}
}
