package firewall

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/coreos/go-iptables/iptables"
	"golang.org/x/sys/unix"
)

// lister returns a chain's rules as iptables prints them: "-A CHAIN ...".
type lister func(table, chain string) ([]string, error)

// lister returns one for a single look at the rules. With nftables it reads only the
// chains that it is asked for, however many rules others have. The legacy back end can
// only read whole tables, so there it reads all at once.
func (b Backend) lister(tool *iptables.IPTables, family Family) lister {
	if b == Legacy {
		save := sync.OnceValues(func() (map[[2]string][]string, error) { return b.save(family) })
		return func(table, chain string) ([]string, error) {
			chains, err := save()
			return chains[[2]string{table, chain}], err
		}
	}
	chains := map[[2]string][]string{}
	return func(table, chain string) ([]string, error) {
		if rules, listed := chains[[2]string{table, chain}]; listed {
			return rules, nil
		}
		lines, err := tool.List(table, chain)
		if err != nil {
			return nil, oneLine(err)
		}
		lines = slices.DeleteFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "-A ") })
		chains[[2]string{table, chain}] = lines
		return lines, nil
	}
}

// save returns the rules of lbctl's chains and of the built-in ones, by table and chain.
func (b Backend) save(family Family) (map[[2]string][]string, error) {
	cmd := exec.Command(b.program(family) + "-save")
	out, err := cmd.StdoutPipe() // kube-proxy's rules can be many megabytes
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, err
	}
	chains, table, lines := map[[2]string][]string{}, "", bufio.NewScanner(out)
	for lines.Scan() {
		if name, found := strings.CutPrefix(lines.Text(), "*"); found {
			table = name
		} else if rule, found := strings.CutPrefix(lines.Text(), "-A "); found {
			chain, _, _ := strings.Cut(rule, " ")
			if strings.HasPrefix(chain, "LBCTL-") || slices.Contains([]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}, chain) {
				chains[[2]string{table, chain}] = append(chains[[2]string{table, chain}], lines.Text())
			}
		}
	}
	_ = out.Close() // or it could block, if the scanner gave up
	if err := errors.Join(lines.Err(), cmd.Wait()); err != nil {
		return nil, oneLine(fmt.Errorf("%s: %w", cmd.Args[0], err))
	}
	return chains, nil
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
