//go:build lab

package bird

import (
	"flag"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbctl/lbctl/internal/model"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func TestBIRDAcceptsEverySetting(t *testing.T) {
	const golden = "testdata/bird.conf"
	addr, prefix := netip.MustParseAddr, netip.MustParsePrefix
	base := model.Session{RouterID: addr("192.0.2.1"), LocalASN: 4200000000}
	base.SessionOptions = model.SessionOptions{Port: 179, ListenPort: 1790, HoldTime: 65535 * time.Second, KeepaliveTime: time.Second, ConnectTime: 5 * time.Second}
	far, unnumbered := Peer{Session: base, Password: `}; include '/etc/shadow'; # \`}, Peer{Session: base, Unnumbered: true}
	far.Name, far.Address, far.Source, far.ASN, far.Multihop = "2001:db8::fe", addr("2001:db8::fe"), addr("2001:db8::1"), 1, true
	far.BFD = model.BFD{ReceiveInterval: time.Minute, TransmitInterval: 10 * time.Millisecond, Multiplier: 255, Passive: true}
	far.Channels = []Channel{{IPv4: true, NextHop: addr("192.0.2.1"), Routes: []Route{{Prefix: prefix("203.0.113.0/24")}, {
		Prefix: prefix("203.0.113.1/32"), LocalPreference: new(uint32(4294967295)), MED: new(uint32), Prepend: 2, Weight: 3,
		Communities: []model.Community{{Parts: [3]uint32{65535, 65281}}, {Large: true, Parts: [3]uint32{4200000000, 1, 2}}},
	}}}, {Routes: []Route{{Prefix: prefix("2001:db8:b::1/128")}}}}
	unnumbered.Name, unnumbered.Address, unnumbered.Interface, unnumbered.VRF, unnumbered.GracefulRestart = "protocol", addr("fe80::1"), "eth1.7", "red", true
	unnumbered.Channels = []Channel{{IPv4: true}}

	text, err := Render(Config{[]Peer{far, unnumbered}})
	if err == nil && *update {
		err = os.WriteFile(golden, text, 0o644)
	}
	if want, _ := os.ReadFile(golden); err != nil || string(want) != string(text) {
		t.Fatalf("%v, -want +got:\n%s", err, cmp.Diff(string(want), string(text)))
	}
	if out, err := exec.Command("../../../../bin/bird", "-p", "-c", golden).CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("%v: %s", err, out)
	}
}

func TestTextThatWouldEndAStringIsRefused(t *testing.T) {
	for _, password := range []string{`a"; include "x`, "a\nb"} {
		if _, err := Render(Config{[]Peer{{Password: password}}}); err == nil || CheckPassword(password) == nil {
			t.Errorf("%q passes", password)
		}
	}
}
