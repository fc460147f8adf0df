package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func TestOnlyTheNodesPastTheLimitAreLeftOut(t *testing.T) {
	nodes := []model.Node{{Name: "other"}}
	for i := range maxPeers + 2 {
		nodes = append(nodes, model.Node{Name: fmt.Sprint("z", i), Selected: true})
	}
	nodes, problems := LimitPeers(nodes)
	if nodes[0].Selected || !nodes[maxPeers].Selected || nodes[maxPeers+1].Selected || nodes[maxPeers+2].Selected || len(problems) != 1 || problems[0].Subject != "z1000" {
		t.Errorf("got %v, and %v", nodes[maxPeers:], problems)
	}
}

func TestReadyBackendsAreTheLastToBeLeftOut(t *testing.T) {
	backends, addr := map[netip.AddrPort]backend{}, netip.MustParseAddr("10.0.0.0")
	first := netip.AddrPortFrom(addr, 80)
	for range maxBackends + 1 {
		backends[netip.AddrPortFrom(addr, 80)], addr = backend{tier: ready}, addr.Next()
	}
	backends[first] = backend{tier: unusable}
	(&draft{reported: map[problem.Problem]bool{}}).limitBackends(model.Name{}, backends)
	if _, kept := backends[first]; kept || len(backends) != maxBackends {
		t.Errorf("%d are left, and the unusable one: %t", len(backends), kept)
	}
}
