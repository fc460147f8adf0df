package ipam

import (
	"testing"
	"time"
)

func TestAPoolsLimits(t *testing.T) {
	p := policy(t, "{name: lan, addresses: 10.0.0.0/29, maxPerNamespace: 2, allowedMethods: DSR, allowedChecks: http}, {name: b, addresses: 10.0.0.9, onRequest: true}")
	for services, want := range map[string]string{
		"|||namespace=x":                    ".1|.2|QuotaExceeded|.4",
		"|share=k|share=k port=81|pool=b":   ".1|.2|.2|.9",
		"addresses=10.0.0.5||":              ".5|.1|QuotaExceeded",
		"method=NAT|method=DSR|method=HTTP": ".1|.2|NotAllowed",
		"check=tcp|check=http":              "NotAllowed|.1",
	} {
		if _, got := run(t, nil, p, services); got != want {
			t.Errorf("%q: got %s, want %s", services, got, want)
		}
	}
	last, _ := run(t, nil, policy(t, lan), "||method=PROXY")
	if _, got := run(t, last, p, "||method=PROXY|"); got != ".1|.2|.4NotAllowed|QuotaExceeded" {
		t.Errorf("new limits gave %s", got)
	}
}

func TestAFreedAddressRests(t *testing.T) {
	p := policy(t, "{name: lan, addresses: 10.0.0.4-6}")
	p.now = time.Unix(1e9, 0)
	last, _ := run(t, nil, p, "")
	last, _ = run(t, last, p, "class=gone")
	for _, c := range []struct {
		after          time.Duration
		services, want string
	}{
		{0, "", ".4"},
		{0, "class=gone|namespace=x", ".5"},
		{0, "class=gone|namespace=x|namespace=x|namespace=x", ".5|.6|.4"},
		{0, "class=gone|addresses=10.0.0.4", ".4"},
		{0, "class=gone|addresses=10.0.0.4 namespace=x", "AddressUnavailable"},
		{restTime, "class=gone|addresses=10.0.0.4 namespace=x", ".4"},
	} {
		later := p
		later.now = p.now.Add(c.after)
		if _, got := run(t, last, later, c.services); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAnAddressRestsInAPoolThatHasBeenFull(t *testing.T) {
	p := policy(t, "{name: lan, addresses: 10.0.0.4-5}")
	var last Ledger
	for i, services := range []string{"|", "class=gone|", "class=gone|class=gone"} {
		p.now = time.Unix(1e9+int64(i), 0)
		last, _ = run(t, last, p, services)
	}
	for addr, want := range map[string]string{"10.0.0.4": ".4", "10.0.0.5": "AddressUnavailable"} {
		if _, got := run(t, last, p, "class=gone|class=gone|namespace=x addresses="+addr); got != want {
			t.Errorf("%s: got %s", addr, got)
		}
	}
}
