package ipam

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

func TestAContestedStatusIsWrittenEverLessOften(t *testing.T) {
	cs, start, version := contests{}, time.Unix(1e9, 0), 0
	undone := func() []update {
		return []update{{
			informers.Record{Name: model.Name{Name: "web"}, UID: "1", ResourceVersion: fmt.Sprint(version), Ingress: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, IngressWriter: "k3s"},
			status{ingress: ingress{addresses: []netip.Addr{netip.MustParseAddr("192.0.2.100")}}},
		}}
	}
	var writes []int
	for second := range 2000 {
		now := start.Add(time.Duration(second) * time.Second)
		for _, u := range cs.due(undone(), now) {
			cs.written(u, now)
			writes, version = append(writes, second), version+2
		}
		if problems := cs.problems(); second > 1 && (len(problems) != 1 || problems[0].Subject != "k3s" || !strings.Contains(problems[0].Message, "web")) {
			t.Fatalf("after %d s the problems are %v", second, problems)
		}
	}
	if got, want := fmt.Sprint(writes), "[0 1 11 31 71 151 311 631 1231 1831]"; got != want {
		t.Errorf("it wrote at %s, want %s", got, want)
	}
	if cs.due(nil, start.Add(time.Hour)); len(cs.problems()) > 0 {
		t.Errorf("once the status has stayed, the problems are %v", cs.problems())
	}
}

func TestAStaleCacheIsNoRival(t *testing.T) {
	cs, now := contests{}, time.Unix(1e9, 0)
	stale := update{informers.Record{UID: "1", ResourceVersion: "1"}, status{ingress: ingress{addresses: []netip.Addr{netip.MustParseAddr("192.0.2.100")}}}}
	for range 5 {
		if len(cs.due([]update{stale}, now)) != 1 || len(cs.problems()) > 0 {
			t.Fatalf("it holds the write back, or reports %v", cs.problems())
		}
		cs.written(stale, now)
	}
}
