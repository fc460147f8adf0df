package keepalived

import (
	"fmt"
	"testing"
)

func TestWhichVersionsAcceptAnyAnchor(t *testing.T) {
	for version, want := range map[string]bool{
		"Keepalived v2.2.7 (01/16,2022)": false, "Keepalived v2.3.2 (11/03,2024)": false,
		"Keepalived v2.3.3 (03/30,2025)": true, "Keepalived v2.10.0": true, "": true,
	} {
		if acceptsAnyAnchor(version) != want {
			t.Errorf("%q: want %t", version, want)
		}
	}
}

func TestOnlyThePIDFlagsThatExistArePassed(t *testing.T) {
	for options, want := range map[string]string{"NFTABLES LVS VRRP BFD": "[--checkers_pid /d/checkers.pid --bfd_pid /d/bfd.pid]", "VRRP LVS_SYNCD": "[]"} {
		if got := fmt.Sprint(pidFlags("Keepalived v2.3.3\n\nConfig options:  "+options+"\n", "/d")); got != want {
			t.Errorf("%s: got %s, want %s", options, got, want)
		}
	}
}
