package lab

import (
	"fmt"
	"slices"
	"strings"
)

// dumpMark comes before a node's name, at the start of its dump.
const dumpMark = "======== "

// dump prints all that could explain a failure.
func (l *Lab) dump() {
	for _, n := range l.Nodes {
		var text strings.Builder
		for i, agent := range n.agents {
			log := agent.Output()
			fmt.Fprintf(&text, "--- log of run %d\n%s", i+1, log[max(0, len(log)-12000):])
		}
		state, _ := n.Try(`set +e; exec 2>/dev/null
			echo "--- addresses"; ip -brief address
			echo "--- IPVS"; ipvsadm -Ln
			echo "--- sets"; ipset save | grep ^add
			echo "--- rules"; for save in iptables-nft-save ip6tables-nft-save iptables-legacy-save; do $save | grep '^[*-]'; done`)
		l.T.Logf("\n%s%s\n%s%s", dumpMark, n.Name, &text, state)
	}
}

// recap picks, from the output of "go test -v", why each scenario failed and what
// its agents logged last. The end of a long run is often all that anyone sees of it.
func recap(output string) (text string) {
	last := func(n int, lines []string) string { return strings.Join(lines[max(0, len(lines)-n):], "") }
	for _, scenario := range strings.Split(output, "=== RUN") {
		dumps := strings.Split(scenario, dumpMark)
		if len(dumps) == 1 {
			continue
		}
		var events []string
		for _, dump := range dumps[1:] {
			node, _, _ := strings.Cut(dump, "\n")
			for line := range strings.Lines(dump) {
				if event, found := strings.CutPrefix(strings.TrimLeft(line, " "), "time="); found {
					events = append(events, strings.Replace(event, " ", " "+node+" ", 1))
				}
			}
		}
		slices.Sort(events)
		name, said, _ := strings.Cut(dumps[0], "\n")
		text += fmt.Sprintf("\nlab: %s failed. Its agents' last lines:\n%sAnd the cause:\n%s\n",
			strings.TrimSpace(name), last(40, events), last(12, slices.Collect(strings.Lines(said))))
	}
	return text
}
