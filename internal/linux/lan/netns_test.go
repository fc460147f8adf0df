//go:build lab

package lan

import (
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/linux/netnstest"
)

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestProbeFindsWhoAnswers(t *testing.T) {
	t.Run("on a new link", findsWhoAnswers)
	t.Run("on one made anew under the same name", findsWhoAnswers)
}

func findsWhoAnswers(t *testing.T) {
	const owner = "02:00:00:00:00:02"
	// The asking link has no IPv4 address. Its peer stands in for another machine.
	netnstest.IP(t, `link add eth0 type veth peer name other address `+owner+`
		link set eth0 addrgenmode none
		address add fe80::1/64 dev eth0 nodad
		address add 192.0.2.10/24 dev other
		address add 2001:db8::10/64 dev other nodad
		link set eth0 up
		link set other up`)
	t.Cleanup(func() { netnstest.IP(t, "link delete eth0") })
	want := map[string][]string{"192.0.2.10": {owner}, "192.0.2.11": nil, "2001:db8::10": {owner}, "2001:db8::11": nil}
	var addresses []netip.Addr
	for text := range want {
		addresses = append(addresses, netip.MustParseAddr(text))
	}
	var answers Answers
	right := func(a netip.Addr) bool {
		return answers[a].Err == nil && slices.Equal(answers[a].MACs, want[a.String()])
	}
	// The kernel takes a moment to put a new link to use.
	for deadline := time.Now().Add(30 * time.Second); ; {
		if answers = Probe("eth0", addresses); !slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !right(a) }) {
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("got %v, want %v", answers, want)
		}
	}

	cmd := exec.Command("ip", "-4", "neighbour")
	cmd.Stderr = os.Stderr
	if cached, err := cmd.Output(); err != nil || len(cached) > 0 {
		t.Errorf("the probes changed the ARP cache to %q (%v)", cached, err)
	}
}

func TestProbeNamesWhatALinkLacks(t *testing.T) {
	netnstest.IP(t, "link add eth1 type veth peer name other1\nlink set eth1 addrgenmode none\nlink set eth1 up\nlink set other1 up")
	t.Cleanup(func() { netnstest.IP(t, "link delete eth1") })
	ipv4, ipv6 := netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")
	answers := Probe("eth1", []netip.Addr{ipv4, ipv6})
	if err := answers[ipv6].Err; answers[ipv4].Err != nil || err == nil || !strings.Contains(err.Error(), "link-local") {
		t.Errorf("with no IPv6 on the link: %v", answers)
	}
	if answers := Probe("gone", []netip.Addr{ipv4}); answers[ipv4].Err == nil {
		t.Errorf("with no link: %v", answers)
	}
}
