package keepalived

import (
	"flag"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const dir = "/run/lbctl/keepalived"

func addresses(list ...string) (all []netip.Addr) {
	for _, text := range list {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func instance(link string, vrid uint8, anchor string, vips ...string) Instance {
	return Instance{ID: ID{link, vrid}, Priority: 200, Interval: 100 * time.Millisecond, Anchor: netip.MustParseAddr(anchor), Addresses: addresses(vips...)}
}

func unicast(in Instance, source string, peers ...string) Instance {
	in.Source, in.Peers = netip.MustParseAddr(source), addresses(peers...)
	return in
}

// A lab scenario has the real keepalived check each of these files.
func TestRenderGolden(t *testing.T) {
	for name, instances := range map[string][]Instance{
		"multicast": {
			instance("eth0", 50, "127.9.8.50", "192.0.2.10", "2001:db8::10"),
			instance("eth1", 50, "127.9.8.50", "198.51.100.10"),
		},
		"unicast": {
			unicast(instance("eth0", 50, "127.9.8.50", "192.0.2.10"), "192.0.2.1", "192.0.2.2", "192.0.2.3"),
			unicast(instance("eth1", 51, "127.9.8.51", "198.51.100.10"), "198.51.100.1"),
		},
		"ipv6": {
			instance("eth0", 50, "fe80::1:32", "2001:db8::10"),
			unicast(instance("eth0", 51, "fe80::1:33", "2001:db8::11"), "2001:db8::1"),
		},
	} {
		got, err := Render(dir, instances)
		if err != nil {
			t.Fatal(err)
		}
		path := "testdata/" + name + ".conf"
		if *update {
			err = os.WriteFile(path, got, 0o600)
		}
		want, readErr := os.ReadFile(path)
		if diff := cmp.Diff(string(want), string(got)); diff != "" || err != nil || readErr != nil {
			t.Errorf("%s (%v, %v); if the change is meant, pass -update:\n%s", path, err, readErr, diff)
		}
	}
}

func TestRenderRefuses(t *testing.T) {
	good := instance("eth0", 50, "127.9.8.50", "192.0.2.10")
	for want, spoil := range map[string]func(*Instance){
		"cannot carry": func(in *Instance) { in.ID.Interface = "x\ninclude /etc" },
		"used twice":   func(in *Instance) { in.ID.VRID = 50 },
		"listed twice": func(in *Instance) { in.Addresses = good.Addresses },
		"has a zone":   func(in *Instance) { in.Addresses = addresses("fe80::1%a }") },
		"priority 255": func(in *Instance) { in.Priority = 255 },
		"interval 5ms": func(in *Instance) { in.Interval = 5 * time.Millisecond },
	} {
		bad := instance("eth0", 51, "127.9.8.51", "192.0.2.11")
		spoil(&bad)
		if _, err := Render(dir, []Instance{good, bad}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
	if _, err := Render(`/run/"$x`, []Instance{good}); err == nil {
		t.Error("a folder with a quote was accepted")
	}
}
