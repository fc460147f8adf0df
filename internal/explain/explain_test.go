package explain

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

func served() status.Report {
	backends := []status.Backend{
		{Address: netip.MustParseAddrPort("10.0.0.1:8080"), InUse: true, Present: true, Reason: "ready"},
		{Address: netip.MustParseAddrPort("10.0.0.2:8080"), Reason: "it is not ready"},
	}
	return status.Report{
		Nodes:    []status.Node{{Name: "a", Ready: true}},
		Problems: []problem.Problem{{Code: problem.NodeDead, Subject: "c", Node: "a"}},
		VIPs: []status.VIP{{
			Address: netip.MustParseAddr("192.0.2.1"), SeenFrom: "a", Holders: []string{"a"},
			Services: []status.Service{{Name: "default/web", ClusterIP: netip.MustParseAddr("10.96.0.5")}},
			Ports:    []status.Port{{Port: 80, Protocol: "TCP", Service: "default/web", Present: true, Open: true, Backends: backends}},
		}},
	}
}

func TestExplainEndsOnTheFirstBrokenLink(t *testing.T) {
	for want, damage := range map[string]func(*status.Report, *status.Port){
		"port skipped": func(*status.Report, *status.Port) {},
		"holder broken LinkMissing": func(r *status.Report, p *status.Port) {
			r.VIPs[0].Holders, r.Problems, p.Open = nil, []problem.Problem{{Code: problem.AddressInUse, Subject: "192.0.2.10"}, {Code: problem.LinkMissing, Subject: "192.0.2.1"}}, false
		},
		"IPVS broken KubeProxyConflict": func(r *status.Report, p *status.Port) {
			p.Present, r.Problems[0].Code = false, problem.KubeProxyConflict
		},
		"rules broken ApplyFailed":      func(_ *status.Report, p *status.Port) { p.Open = false },
		"rules broken NotServed":        func(_ *status.Report, p *status.Port) { p.Restricted = true },
		"backend broken NoBackends":     func(_ *status.Report, p *status.Port) { p.Backends[0].Reason = "it is not ready" },
		"backend broken CheckFailing":   func(_ *status.Report, p *status.Port) { p.Backends[0].Reason = "it fails its check" },
		"backend broken BackendFailing": func(_ *status.Report, p *status.Port) { p.Backends[0].Tried = status.Refuses },
		"port broken NotServed":         func(_ *status.Report, p *status.Port) { p.Tried, p.Backends[0].Tried = status.Silent, status.Answers },
		"clients broken OffSubnet":      func(r *status.Report, _ *status.Port) { r.VIPs[0].OffSubnet = true },
	} {
		r := served()
		damage(&r, &r.VIPs[0].Ports[0])
		for _, text := range []string{"192.0.2.1", "192.0.2.1:80", "web", "10.96.0.5:80", "10.0.0.2:8080"} {
			target, _ := ParseTarget(text)
			chain := Chains(r, target)[0]
			last := chain.Links[len(chain.Links)-1]
			got := []string{last.Name, last.State}
			if chain.Broken != nil {
				got = append(got, string(chain.Broken.Code))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s: got %v, want %s", text, got, want)
			}
		}
	}
}

func TestExplainBlamesNoBystanderAndNamesAnUnreadSource(t *testing.T) {
	target, _ := ParseTarget("192.0.2.1")
	r := served()
	if r.Problems = []problem.Problem{{Code: problem.ApplyFailed, Subject: "iptables", Node: "b"}}; Chains(r, target)[0].Broken != nil {
		t.Error("another node's fault broke the chain")
	}
	r.Problems = []problem.Problem{{Code: problem.ServiceMissing, Subject: "192.0.2.1", Service: "default/typo"}}
	if chains := Chains(r, target); len(chains) != 2 || chains[1].Broken.Service != "default/typo" {
		t.Errorf("got %+v", chains)
	}
	for _, code := range []problem.Code{problem.AgentUnreachable, problem.APIUnreachable, problem.SourceUnreadable, problem.BadConfig} {
		if got := Chains(status.Report{Problems: []problem.Problem{{Code: code, Vague: true}}}, target)[0].Broken.Code; got != code {
			t.Errorf("got %s, want %s", got, code)
		}
	}
}

func TestExplainTrustsNoAgentThatIsNotReady(t *testing.T) {
	target, _ := ParseTarget("192.0.2.1")
	r := served()
	r.Nodes[0].Ready = false
	if c := Chains(r, target)[0]; c.Broken == nil || c.Broken.Code != problem.NotReady {
		t.Errorf("with the VIP: %+v", c)
	}
	r.VIPs = nil
	if c := Chains(r, target)[0]; c.Broken.Code != problem.NotReady || strings.Contains(c.Links[0].Detail, "no VIP") {
		t.Errorf("with no VIPs: %+v", c)
	}
	r.Problems = []problem.Problem{{Code: problem.AccessDenied, Subject: "services"}}
	if c := Chains(r, target)[0]; c.Broken.Code != problem.AccessDenied {
		t.Errorf("with a cause: %+v", c)
	}
}
