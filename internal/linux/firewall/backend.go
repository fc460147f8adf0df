package firewall

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// Backend is the kernel interface behind iptables. Rules in one do not see
// those in the other, so lbctl has to use the host's.
type Backend string

// The back ends.
const (
	Legacy Backend = "legacy"
	NFT    Backend = "nft"
)

// Other returns the back end that b is not.
func (b Backend) Other() Backend {
	if b == Legacy {
		return NFT
	}
	return Legacy
}

// Detect returns the back end that the host uses: the one with the kubelet's
// hint chain, else the one with more rules, else that of plain "iptables".
func Detect() Backend {
	// Listing legacy tables would load them, so look before asking.
	if Legacy.inUse(IPv4) || Legacy.inUse(IPv6) {
		if legacy, nft := Legacy.evidence(), NFT.evidence(); legacy > nft {
			return Legacy
		} else if nft > legacy {
			return NFT
		}
	} else if NFT.evidence() > 0 {
		return NFT
	}
	if version, err := exec.Command("iptables", "--version").Output(); err == nil && !strings.Contains(string(version), "nf_tables") {
		return Legacy
	}
	return NFT
}

// InUseByOthers returns the back ends that have rules other than lbctl's.
func InUseByOthers() (backends []Backend) {
	for _, b := range []Backend{Legacy, NFT} {
		if (b.inUse(IPv4) || b.inUse(IPv6)) && b.evidence() > 0 {
			backends = append(backends, b)
		}
	}
	return backends
}

// Mixed reports whether the legacy back end is loaded beside nftables. It runs no program.
func Mixed() bool { return (Legacy.inUse(IPv4) || Legacy.inUse(IPv6)) && NFT.inUse(IPv4) }

// evidence weighs the signs that others on this host use the back end.
func (b Backend) evidence() (weight int) {
	for _, family := range []Family{IPv4, IPv6} {
		saved, _ := exec.Command(b.program(family) + "-save").Output() // a failure is no sign
		for line := range strings.Lines(string(saved)) {
			switch {
			case strings.HasPrefix(line, ":KUBE-IPTABLES-HINT "), strings.HasPrefix(line, ":KUBE-KUBELET-CANARY "):
				weight += 1 << 24
			case strings.Contains(line, "LBCTL-"):
			case strings.HasPrefix(line, "-A "), strings.HasPrefix(line, ":") && strings.Contains(line, " DROP "):
				weight++
			}
		}
	}
	return weight
}

// HasChain reports whether the back end has a chain for IPv4.
func (b Backend) HasChain(table, chain string) bool {
	if !b.inUse(IPv4) || b == Legacy && !slices.Contains(legacyTables(IPv4), table) { // Asking would load the table.
		return false
	}
	_, err := b.restore(IPv4, fmt.Sprintf("*%s\n-S %s\nCOMMIT\n", table, chain))
	return err == nil
}

// Check reports whether the back end's programs are installed.
func (b Backend) Check() error {
	if _, err := exec.LookPath(b.program(IPv4)); err != nil {
		return fmt.Errorf("%s is not on PATH: install iptables 1.8 or later", b.program(IPv4))
	}
	return nil
}

func (b Backend) program(family Family) string {
	if family == IPv6 {
		return "ip6tables-" + string(b)
	}
	return "iptables-" + string(b)
}

func (b Backend) open(family Family) (*iptables.IPTables, error) {
	protocol := iptables.ProtocolIPv4
	if family == IPv6 {
		protocol = iptables.ProtocolIPv6
	}
	return iptables.New(iptables.IPFamily(protocol), iptables.Path(b.program(family)), iptables.Timeout(5))
}

// inUse reports whether the back end is installed and may hold any rule.
func (b Backend) inUse(family Family) bool {
	if b.Check() != nil {
		return false
	}
	if b == NFT {
		return nftGeneration() > 1
	}
	return len(legacyTables(family)) > 0
}

func legacyTables(family Family) []string {
	path := map[Family]string{IPv4: "/proc/net/ip_tables_names", IPv6: "/proc/net/ip6_tables_names"}[family]
	names, _ := os.ReadFile(path) // missing until the module is loaded
	return strings.Fields(string(names))
}
