package ipvs

import (
	"net/netip"
	"strings"
	"testing"
)

const procTable = `IP Virtual Server version 1.2.1 (size=4096)
Prot LocalAddress:Port Scheduler Flags
  -> RemoteAddress:Port Forward Weight ActiveConn InActConn
TCP  C000020A:0050 rr 
  -> 0AF40102:1F90      Masq    1      0          7         
UDP  [2001:0db8:0000:0000:0000:0000:0000:0010]:0035 rr 
FWM  006C0002 mh 
`

func TestChecksumsFollowSettingsAndNotTraffic(t *testing.T) {
	web := Key{Protocol: TCP, Address: netip.MustParseAddrPort("192.0.2.10:80")}
	before, _ := checksums(strings.NewReader(procTable))
	if len(before) != 3 || before[web] == 0 || before[Key{Mark: 0x6c0002}] == 0 || before[Key{Protocol: UDP, Address: netip.MustParseAddrPort("[2001:db8::10]:53")}] == 0 {
		t.Fatalf("got %v", before)
	}
	for edit, changes := range map[[2]string]bool{{"0          7  ", "12345      890"}: false, {"1      0", "9      0"}: true, {"Masq ", "Route"}: true, {"0050 rr", "0050 lc"}: true} {
		if after, _ := checksums(strings.NewReader(strings.Replace(procTable, edit[0], edit[1], 1))); (after[web] != before[web]) != changes {
			t.Errorf("%q", edit)
		}
	}
}
