package ipam

import (
	"strings"
	"testing"
)

const twoPools = lan + ", {name: b, addresses: 10.0.0.9, interface: eth1}"

// ofFirstRelease returns a ledger as a version that knew no foreign annotations would have stored it.
func ofFirstRelease(l Ledger) Ledger {
	old, _ := Decode(map[string]string{ledgerKey: l.encode()[ledgerKey]})
	return old
}

func TestForeignAnnotations(t *testing.T) {
	p := policy(t, twoPools)
	p.Classes = []string{"theirs"}
	for services, want := range map[string]string{
		"metallb.io/loadBalancerIPs=10.0.0.4|metallb.universe.tf/loadBalancerIPs=10.0.0.5|lbipam.cilium.io/ips=10.0.0.6|io.cilium/lb-ipam-ips=10.0.0.9": ".4|.5|.6|.9",
		"metallb.universe.tf/address-pool=b|metallb.io/address-pool=c|metallb.io/ip-allocated-from-pool=b":                                              ".9|NoPool|.1",
		"metallb.io/allow-shared-ip=k|lbipam.cilium.io/sharing-key=k port=81|share=k port=82":                                                           ".1|.1|.1",
		"kube-vip.io/loadbalancerIPs=10.0.0.4 field=10.0.0.4|kube-vip.io/loadbalancerIPs=10.0.0.4 port=81":                                              ".4|.4",
		"kube-vip.io/ignore=true|kube-vip.io/ignore=false|kube-vip.io/ignore=true pool=b|class=theirs":                                                  ".1|.9!|.2",
		"kube-vip.io/loadbalancerIPs=0.0.0.0|metallb.io/loadBalancerIPs=nonsense|kube-vip.io/egress=true":                                               "NoPool|InvalidRequest|.1!",
		"addresses=10.0.0.4 metallb.io/loadBalancerIPs=10.0.0.5|addresses=10.0.0.6 metallb.io/loadBalancerIPs=10.0.0.6":                                 ".4!|.6",
		"pool=b metallb.io/loadBalancerIPs=10.0.0.5|pool=lan metallb.io/loadBalancerIPs=10.0.0.6|addresses=10.0.0.4 metallb.io/address-pool=b":          ".9!|.6|.4!",
		"metallb.io/address-pool=b metallb.universe.tf/address-pool=lan|field=10.0.0.4 metallb.io/loadBalancerIPs=10.0.0.5":                             ".9!|.4!",
		strings.Repeat("|metallb.io/allow-shared-ip="+strings.Repeat("k", 70), 2) + " port=81":                                                          ".1|.2|.2",
		"field=10.0.0.4 status=10.0.0.4|field=10.0.0.4 status=10.0.0.4 port=81|field=10.0.0.4 port=82":                                                  ".4|.4|AddressUnavailable",
		"field=10.0.0.4 kube-vip.io/loadbalancerIPs=10.0.0.5|kube-vip.io/loadbalancerIPs=10.0.0.6,fd00::6":                                              ".5!|.6!",
		"share=k local status=10.0.0.4|share=k port=81 status=10.0.0.4":                                                                                 ".4|.4",
		"kube-vip.io/serviceInterface=eth2|kube-vip.io/serviceInterface=eth2 pool=b":                                                                    ".1|.9!",
	} {
		if _, got := run(t, nil, p, services); got != want {
			t.Errorf("%q: got %s, want %s", services, got, want)
		}
	}
}

func TestAnUpgradeMovesNoService(t *testing.T) {
	const theirs = "metallb.io/loadBalancerIPs=10.0.0.6|metallb.io/address-pool=b|kube-vip.io/ignore=true|kube-vip.io/loadbalancerIPs=10.0.0.5"
	p := policy(t, twoPools)
	ledger, _ := run(t, nil, p, "|||")
	if _, got := run(t, ledger, p, theirs); got != ".6|.9|.5" {
		t.Errorf("annotations that were added later gave %s", got)
	}
	ledger = ofFirstRelease(ledger)
	for _, step := range []struct{ services, want string }{
		{theirs, ".1!|.2!|.4!|.5"},
		{theirs, ".1!|.2!|.4!|.5"},
		{strings.ReplaceAll(theirs, "metallb.io", "kube-vip.io/ignore=false metallb.universe.tf"), ".1!|.2!|.4!|.5"},
		{strings.Replace(theirs, "10.0.0.6", "10.0.0.7", 1), ".7|.2!|.4!|.5"},
		{"|||kube-vip.io/loadbalancerIPs=10.0.0.6", ".7|.2|.4|.6"},
	} {
		next, got := run(t, ledger, p, step.services)
		if got != step.want {
			t.Fatalf("%q: got %s, want %s", step.services, got, step.want)
		}
		ledger, _ = Decode(next.encode())
	}
}

func TestAPoolThatIsAddedAfterAnUpgradeMovesNoService(t *testing.T) {
	ledger, _ := run(t, nil, policy(t, lan), "")
	ledger, _ = run(t, ofFirstRelease(ledger), policy(t, lan), "metallb.io/address-pool=b")
	if _, got := run(t, ledger, policy(t, twoPools), "metallb.io/address-pool=b"); got != ".1!" {
		t.Errorf("got %s", got)
	}
}

func TestAKubeVIPSharerKeepsItsAddressUntilItGetsTheNext(t *testing.T) {
	const first = "addresses=10.0.0.5|kube-vip.io/loadbalancerIPs=10.0.0.4|port=81 kube-vip.io/loadbalancerIPs=10.0.0."
	ledger, _ := run(t, nil, policy(t, lan), first+"4")
	if _, got := run(t, ledger, policy(t, lan), first+"5"); got != ".5|.4|.4AddressUnavailable" {
		t.Errorf("got %s", got)
	}
}
