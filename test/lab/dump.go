package lab

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// dumpMark comes before a host's name, at the start of its dump.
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
func recap(output string) string {
	var logs, causes string
	last := func(n int, lines []string) string { return strings.Join(lines[max(0, len(lines)-n):], "") }
	outputs := byScenario(output)
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		dumps := strings.Split(outputs[name], dumpMark)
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
		logs += fmt.Sprintf("\nlab: the last lines of the agents in %s:\n%s", name, last(40, events))
		causes += fmt.Sprintf("\nlab: %s failed:\n%s\n", name, last(8, slices.Collect(strings.Lines(dumps[0]))))
	}
	return logs + causes
}

// byScenario sorts out the lines of scenarios that ran side by side.
func byScenario(output string) map[string]string {
	outputs := map[string]string{}
	for _, part := range strings.Split("\n"+output, "\n=== ")[1:] {
		header, lines, _ := strings.Cut(part+"\n", "\n") // such as "NAME  TestX"
		_, name, _ := strings.Cut(header, " ")
		outputs[strings.TrimSpace(name)] += lines
	}
	return outputs
}
