package firewall

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// chainID is a chain's table and name.
type chainID struct{ table, name string }

// list returns the rules of some chains as iptables prints them: "-A CHAIN ...". It leaves out those that do not
// exist. It runs one program, which prints no other chain, however many rules kube-proxy has.
func (b Backend) list(family Family, ids []chainID) (map[chainID][]string, error) {
	ids = slices.Compact(slices.SortedFunc(slices.Values(ids), func(a, b chainID) int { return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.name, b.name)) }))
	var input strings.Builder
	for i, id := range ids {
		if i == 0 || id.table != ids[i-1].table {
			fmt.Fprintf(&input, "*%s\n", id.table)
		}
		if fmt.Fprintf(&input, "-S %s\n", id.name); i == len(ids)-1 || id.table != ids[i+1].table {
			input.WriteString("COMMIT\n")
		}
	}
	out, err := b.restore(family, input.String())
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		return b.listEach(family, ids, err)
	}
	chains, i := map[chainID][]string{}, -1
	for line := range strings.Lines(out) {
		if strings.HasPrefix(line, "-N ") || strings.HasPrefix(line, "-P ") {
			i++
			chains[ids[i]] = []string{}
		} else if strings.HasPrefix(line, "-A ") {
			chains[ids[i]] = append(chains[ids[i]], strings.TrimSpace(line))
		}
	}
	return chains, err
}

// listEach is for when one missing chain has failed the whole list. A built-in one cannot be missing.
func (b Backend) listEach(family Family, ids []chainID, failure error) (map[chainID][]string, error) {
	chains := map[chainID][]string{}
	if len(ids) == 1 {
		return chains, map[bool]error{false: failure}[strings.HasPrefix(ids[0].name, "LBCTL-")]
	}
	for half := range slices.Chunk(ids, (len(ids)+1)/2) {
		found, err := b.list(family, half)
		if err != nil {
			return nil, err
		}
		maps.Copy(chains, found)
	}
	return chains, nil
}

// restore runs iptables-restore. go-iptables lacks it, and rule by rule a chain would be open meanwhile.
func (b Backend) restore(family Family, text string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command(b.program(family)+"-restore", "--noflush", "--wait", "5")
	cmd.Stdin, cmd.Stderr = strings.NewReader(text), &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd.Args[0], err, strings.Join(strings.Fields(complaints.String()), " "))
	}
	return string(out), nil
}

// nftGeneration returns the counter of nftables transactions. It starts at 1, and is 0 if it cannot be read.
func nftGeneration() (generation uint32) {
	_ = askNetfilter(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0, unix.AF_UNSPEC, func(kind uint16, value []byte) {
		if kind == unix.NFTA_GEN_ID {
			generation = binary.BigEndian.Uint32(value)
		}
	})
	return generation
}
