package status

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/problem"
)

// report is in the JSON of the first release. Every later one must read it.
func report(t *testing.T, node, holders string) (r Report) {
	t.Helper()
	text := fmt.Sprintf(`{"nodes": [{"name": %q}], "problems": [{"code": "NodeDead", "subject": "c", "node": %[1]q}], "vips": [{"address": "192.0.2.1", "seenFrom": %[1]q, "holders": [%s],
"services": [{"name": "default/web", "clusterIP": "10.96.0.5"}], "ports": [{"port": 80, "protocol": "TCP", "service": "default/web", "present": true, "open": true,
"backends": [{"address": "10.0.0.1:8080", "inUse": true, "present": true, "reason": "ready"}, {"address": "10.0.0.2:8080", "reason": "it is not ready"}]}]}]}`, node, holders)
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMergeBelievesEachNodeAboutItself(t *testing.T) {
	for holders, want := range map[[2]string]string{
		{`"b"`, `"b"`}: "[b] b NodeDead", {`"b"`, ``}: "[] a NoHolder", {`"a"`, `"b"`}: "[a b] b TwoHolders", {`"c"`, `"c"`}: "[c] a NodeDead",
	} {
		r := Merge([]Report{report(t, "a", holders[0]), report(t, "b", holders[1])})
		if got := fmt.Sprintf("%v %s %s", r.VIPs[0].Holders, r.VIPs[0].SeenFrom, r.Problems[0].Code); got != want || r.Problems[len(r.Problems)-1].Node != "a,b" {
			t.Errorf("%v: got %s and %v", holders, got, r.Problems)
		}
	}
}

func TestExplainEndsOnTheFirstBrokenLink(t *testing.T) {
	for want, spoil := range map[string]func(*Report, *Port){
		"backend out": func(*Report, *Port) {},
		"holder broken LinkMissing": func(r *Report, p *Port) {
			r.VIPs[0].Holders, r.Problems, p.Open = nil, []problem.Problem{{Code: problem.AddressInUse, Subject: "192.0.2.10"}, {Code: problem.LinkMissing, Subject: "192.0.2.1"}}, false
		},
		"IPVS broken KubeProxyConflict": func(r *Report, p *Port) { p.Present, r.Problems[0].Code = false, problem.KubeProxyConflict },
		"rules broken ApplyFailed":      func(_ *Report, p *Port) { p.Open = false },
		"rules broken NotServed":        func(_ *Report, p *Port) { p.Restricted = true },
		"backend broken NoBackends":     func(_ *Report, p *Port) { p.Backends[0].Reason = "it fails its check" },
	} {
		r := report(t, "a", `"a"`)
		spoil(&r, &r.VIPs[0].Ports[0])
		for _, text := range []string{"192.0.2.1", "192.0.2.1:80", "web", "10.96.0.5:80", "10.0.0.2:8080"} {
			target, _ := ParseTarget(text)
			chain := Explain(r, target)[0]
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
	r := report(t, "a", `"a"`)
	if r.Problems = []problem.Problem{{Code: problem.ApplyFailed, Subject: "iptables", Node: "b"}}; Explain(r, target)[0].Broken != nil {
		t.Error("another node's fault broke the chain")
	}
	r.Problems = []problem.Problem{{Code: problem.ServiceMissing, Subject: "192.0.2.1", Service: "default/typo"}}
	if chains := Explain(r, target); len(chains) != 2 || chains[1].Broken.Service != "default/typo" {
		t.Errorf("got %+v", chains)
	}
	for _, code := range []problem.Code{problem.AgentUnreachable, problem.APIUnreachable, problem.SourceUnreadable, problem.BadConfig} {
		if got := Explain(Report{Problems: []problem.Problem{{Code: code}}}, target)[0].Broken.Code; got != code {
			t.Errorf("got %s, want %s", got, code)
		}
	}
}

func TestConcerns(t *testing.T) {
	for text, want := range map[string]bool{"2001:db8::": true, "[2001:db8::]:80/TCP": true, `line 2, VIP 2001:db8::: bad`: true, "2001:db8::1": false} {
		if Concerns(problem.Problem{Message: text}, netip.MustParseAddr("2001:db8::")) != want {
			t.Errorf("%q", text)
		}
	}
}
