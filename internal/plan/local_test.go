package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestWhichNodeMayHoldASharedLocalVIP(t *testing.T) {
	nodes := model.IndexNodes([]model.Node{{Name: "a", Selected: true}, {Name: "b", Selected: true}, {Name: "c"}})
	for _, c := range []struct {
		name, pods string // of the Services, with "|" between them
		onA, onB   model.LocalEndpoints
		apart      bool
	}{
		{"one node has both", "1 a r,2 b r|3 b r", model.LocalNone, model.LocalReady, false},
		{"the worse counts", "1 a r,2 b r|3 a st,4 b r", model.LocalTerminating, model.LocalReady, false},
		{"one with no pod does not count", "1 a r|3 b -", model.LocalReady, model.LocalNone, false},
		{"no node has both", "1 a r|3 b r", model.LocalReady, model.LocalReady, true},
		{"only a node without lbctl has both", "1 a r,2 c r|3 c r", model.LocalReady, model.LocalNone, true},
	} {
		for _, method := range []model.Method{model.NAT, model.Delegate} {
			entry, services := model.Entry{Address: addr("192.0.2.10"), VRID: 100, Method: method}, map[model.Name]model.ServiceState{}
			for i, pods := range strings.Split(c.pods, "|") {
				name, slice := model.Name{Name: fmt.Sprint("s", i)}, model.Slice{Ports: []model.ServicePort{{Protocol: "TCP", Number: uint16(80 + i)}}}
				for text := range strings.SplitSeq(pods, ",") {
					slice.Endpoints = append(slice.Endpoints, pod(text))
				}
				entry.Services, services[name] = append(entry.Services, name), model.ServiceState{Service: model.Service{Ports: slice.Ports}, Slices: []model.Slice{slice}}
			}
			for self, want := range map[string]model.LocalEndpoints{"a": c.onA, "b": c.onB} {
				vip := Forward(entry, model.Snapshot{Self: self, Nodes: nodes, Services: services}, nil)
				forwards := method != model.Delegate
				if vip.LocalEndpoints != want || strings.Contains(fmt.Sprint(vip.Problems), "NoCommonNode") != c.apart || vip.Closed != forwards || len(vip.Ports) > 0 != forwards {
					t.Errorf("%s, %s on %s: got %+v, want %d", c.name, method, self, vip, want)
				}
			}
		}
	}
}

func TestEveryNodeHasTheDummyEndpointOfADelegatedVIP(t *testing.T) {
	entry := model.Entry{Address: addr("192.0.2.10"), VRID: 100, Method: model.Delegate, Services: []model.Name{{Name: "ingress"}}}
	w := world{ports: []model.ServicePort{{Protocol: "TCP", Number: 80}}, endpoints: []model.Endpoint{{Address: addr("192.192.192.192"), Ready: true}}}
	if vip := Forward(entry, w.snapshot("a", entry), nil); vip.LocalEndpoints != model.LocalReady {
		t.Errorf("got %+v", vip)
	}
}
