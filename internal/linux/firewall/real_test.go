//go:build lab

package firewall

import (
	"errors"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/linux/netnstest"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// These run the real iptables, in a network namespace of their own.

func TestMain(m *testing.M) { netnstest.Main(m) }

func TestEditedRulesAreRepaired(t *testing.T) {
	t.Setenv("XTABLES_LOCKFILE", filepath.Join(t.TempDir(), "lock"))
	sets := Sets{"lbctl"}
	if _, err := sets.Load(); err != nil {
		t.Fatal(err)
	}
	for _, backend := range []Backend{NFT, Legacy} {
		t.Run(string(backend), func(t *testing.T) {
			sh := func(script string) string {
				t.Helper()
				out, err := exec.Command("sh", "-ec", strings.ReplaceAll(script, "tables", "tables-"+string(backend))).Output()
				if err != nil {
					t.Fatalf("%s: %v", script, err)
				}
				return string(out)
			}
			rules := NewRules(sets, backend, Marks{0x3000, 0x6, 0x6c0000})
			for _, layer := range layers {
				if err := rules.Install(layer); err != nil {
					t.Fatal(err)
				}
			}
			const list = "{ iptables-save; ip6tables-save; } | grep '^-A.*LBCTL' | sort"
			whole := sh(list)

			for _, edit := range []struct{ name, script, chain string }{
				{"a match", `iptables -t mangle -R LBCTL-GATE 3 -p udp -m comment --comment "ping and path MTU" -j RETURN`, "IPv4 LBCTL-GATE"},
				{"a match of IPv6", `ip6tables -t mangle -R LBCTL-GATE 2 -m conntrack --ctdir ORIGINAL -m comment --comment "reply to this node as a client" -j RETURN`, "IPv6 LBCTL-GATE"},
				{"a target's option", `iptables -t mangle -R LBCTL-GATE 6 -m comment --comment "served port" -j CONNMARK --set-xmark 0x1/0x1`, "IPv4 LBCTL-GATE"},
				{"a lost rule", "iptables -t nat -D LBCTL-SNAT 3", "IPv4 LBCTL-SNAT"},
				{"a lost chain", "iptables -F FORWARD; iptables -F LBCTL-FORWARD; iptables -X LBCTL-FORWARD", "IPv4 LBCTL-FORWARD"},
				{"a rule ahead of the jump", "iptables -I FORWARD -j DROP", "IPv4 LBCTL-FORWARD"},
			} {
				if sh(edit.script); backend == NFT && !rules.Due() {
					t.Errorf("%s: no check is due", edit.name)
				}
				if repaired, err := rules.Repair(); err != nil || !slices.Equal(repaired, []string{edit.chain}) || sh(list) != whole {
					t.Errorf("%s: repaired %q (%v), and the rules are as they were: %t", edit.name, repaired, err, sh(list) == whole)
				}
				if repaired, err := rules.Repair(); err != nil || len(repaired) > 0 {
					t.Errorf("%s: a second check repaired %q (%v)", edit.name, repaired, err)
				}
			}

			if backend == NFT && rules.Due() {
				t.Error("a check is due, though nothing has changed")
			}

			// The next agent finds the chains in place, and does not take an edit for its own.
			sh(`iptables -t mangle -R LBCTL-GATE 3 -p udp -m comment --comment "ping and path MTU" -j RETURN`)
			rules = NewRules(sets, backend, rules.marks)
			if err := rules.Install(layers[0]); err != nil || sh(list) != whole {
				t.Errorf("after a restart (%v):\n%s", err, sh(list))
			}
			if repaired, err := rules.Repair(); err != nil || len(repaired) > 0 {
				t.Errorf("a check after a restart repaired %q (%v)", repaired, err)
			}

			if err := RemoveChains(sets, backend); err != nil || sh(list) != "" {
				t.Errorf("after the removal (%v):\n%s", err, sh(list))
			}
		})
	}
}

func TestTablesFollowTheSetsAndAreRepaired(t *testing.T) {
	nft := func(command string) string {
		t.Helper()
		out, err := exec.Command("nft", command).CombinedOutput()
		if err != nil {
			t.Fatalf("nft %s: %v: %s", command, err, out)
		}
		return string(out)
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	member := func(port string, mark uint32) Member {
		return Member{Set: Second, Key: ipvs.Key{Protocol: ipvs.TCP, Address: netip.MustParseAddrPort(port), Mark: mark}}
	}
	tables := NewTables(Sets{"other"}, Marks{0x3000, 0x6, 0x6c0000})
	_, err := tables.Load()
	must(err)
	must(tables.Add(member("192.0.2.10:80", 0x6c0002)))
	for _, layer := range layers {
		tables.Install(layer)
	}
	must(tables.Add(member("[2001:db8::10]:80", 0x6c0004)))
	must(tables.Add(member("192.0.2.10:81", 0x6c0006)))
	must(tables.Remove(member("192.0.2.10:81", 0x6c0006)))
	list := func() string {
		return nft("list table ip other") + nft("list table ip6 other") + nft("list table ip other-tiers") + nft("list table ip6 other-tiers")
	}
	whole := list()
	if !strings.Contains(whole, "{ 192.0.2.10 . tcp . 80 : ") || strings.Contains(whole, " . 81 ") || !strings.Contains(whole, "2001:db8::10 . tcp . 80 : ") {
		t.Errorf("the tables are:\n%s", whole)
	}
	for _, edit := range []string{"flush map ip other-tiers second", "add element ip other-tiers inside { 192.0.2.9 . udp . 53 : 1 }", "insert rule ip6 other replies drop", "delete table ip6 other-tiers"} {
		if repaired, err := tables.Repair(); err != nil || len(repaired) > 0 {
			t.Errorf("before %q, it repaired %q (%v)", edit, repaired, err)
		}
		nft(edit)
		if repaired, err := tables.Repair(); err != nil || len(repaired) != 1 || list() != whole {
			t.Errorf("after %q, it repaired %q (%v):\n%s", edit, repaired, err, list())
		}
	}
	if must(Uninstall(tables.Sets)); strings.Contains(nft("list tables"), " other") {
		t.Errorf("after the removal:\n%s", nft("list tables"))
	}
}

func TestAFullSetRefusesOnlyNewMembers(t *testing.T) {
	const maxMembers = 65_536
	sets := Sets{"full"}
	if _, err := sets.Load(); err != nil {
		t.Fatal(err)
	}
	member := func(i int) Member {
		return AddressIn(Closed, netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}))
	}
	for i := range maxMembers {
		if err := sets.Add(member(i)); err != nil {
			t.Fatal(err)
		}
	}
	// The kernel checks the limit only in a part of the set that has its share of it. So a few more may fit.
	refused, err := maxMembers, sets.Add(member(maxMembers))
	for ; err == nil && refused < maxMembers+100; err = sets.Add(member(refused)) {
		refused++
	}
	if err == nil || !strings.Contains(err.Error(), "full-closed4: it is full") {
		t.Errorf("past the limit: %v", err)
	}
	err = sets.Add(member(0))
	for i := range refused - maxMembers + 1 {
		err = errors.Join(err, sets.Remove(member(i)))
	}
	if err := errors.Join(err, sets.Add(member(refused))); err != nil {
		t.Errorf("after making room: %v", err)
	}
}
