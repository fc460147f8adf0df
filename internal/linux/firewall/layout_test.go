package firewall

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the golden file")

func TestRulesGolden(t *testing.T) {
	const path = "testdata/rules.txt"
	got := ""
	plain, long := Sets{"lbctl"}, Sets{"lbctl-abcdefghijkl"}
	for _, c := range slices.Concat(
		layout(plain, Layer{IPv4, Base}, Marks{0x3000, 0x6, 0x6c0000}), layout(plain, Layer{IPv4, Relay}, Marks{0x3000, 0x6, 0x6c0000}),
		layout(plain, Layer{IPv4, Recirculation}, Marks{0x3000, 0x6, 0x6c0000}), layout(long, Layer{IPv6, Recirculation}, Marks{0x21, 0x18, 0x4000}),
		layout(long, Layer{IPv6, Base}, Marks{0x21, 0x18, 0x4000}), layout(long, Layer{IPv6, Relay}, Marks{0x21, 0x18, 0x4000}),
	) {
		if len(c.name) > 28 {
			t.Errorf("iptables refuses a name as long as %s", c.name)
		}
		got += c.restoreText(c.jumpEdits(c.hooks[0], nil))
	}
	var err error
	if *update {
		err = os.WriteFile(path, []byte(got), 0o600)
	}
	want, _ := os.ReadFile(path)
	if diff := cmp.Diff(string(want), got); diff != "" || err != nil {
		t.Errorf("if the change is meant, pass -update (%v):\n%s", err, diff)
	}
}

func TestJumpEdits(t *testing.T) {
	for targets, want := range map[string]string{
		"":                      "I",
		"LBCTL-X KUBE":          "",
		"KUBE LBCTL-X":          "DI",
		"LBCTL-X LBCTL-X":       "DDI",
		"LBCTL-OTHER-X LBCTL-X": "",

		"KUBE-ROUTER-INPUT LBCTL-X":      "",
		"KUBE-ROUTER-INPUT KUBE LBCTL-X": "DI",
	} {
		listed, got := []string{"-P INPUT DROP"}, ""
		for target := range strings.FieldsSeq(targets) {
			listed = append(listed, "-A INPUT -j "+target)
		}
		for _, edit := range (chain{name: "LBCTL-X"}).jumpEdits("INPUT", listed) {
			got += edit[1:2]
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", targets, got, want)
		}
	}
}
