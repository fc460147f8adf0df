package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/model/status"
)

func statusCommand() *cobra.Command {
	var (
		from   statusClient
		output format
		watch  bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the problems and the VIPs; exit with 2 if there is a problem",
		Example: `  lbctl status             # on a node: as its agent sees them
  kubectl lb status -o wide  # from a workstation: the whole cluster
  lbctl status --watch`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			take, err := from.open(cmd)
			if err != nil {
				return err
			}
			if watch {
				return watchStatus(cmd, output, take)
			}
			r, err := take(status.Query{})
			if err != nil {
				return err
			}
			return output.print(cmd.OutOrStdout(), r, len(r.Problems) > 0, func(p *printer) { showStatus(p, r, nil) })
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "repeat every 2 s, with rates")
	output.register(cmd)
	from.register(cmd)
	return cmd
}

func watchStatus(cmd *cobra.Command, output format, take func(status.Query) (status.Report, error)) error {
	ctx, stop := untilSignal(cmd)
	defer stop()
	cmd.SetContext(ctx) // for take
	var last sample
	for {
		r, err := take(status.Query{})
		switch {
		case err == nil:
			if err := showRound(cmd, output, r, &last); err != nil {
				return err
			}
			last = sample{r, time.Now()}
		case last.at.IsZero():
			return err
		case ctx.Err() == nil: // An agent that restarts is worth waiting for.
			cmd.PrintErrln("lbctl:", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
	}
}

// showRound replaces the last round on a terminal, and follows it elsewhere.
func showRound(cmd *cobra.Command, output format, r status.Report, last *sample) error {
	if output == "yaml" {
		cmd.Println("---")
	}
	return output.print(cmd.OutOrStdout(), r, false, func(p *printer) {
		if showStatus(p, r, last); isTerminal(cmd.OutOrStdout()) {
			cmd.Print("\x1b[H\x1b[2J")
		} else {
			p.paragraph()
		}
	})
}

// sample is an earlier report, to take rates from.
type sample struct {
	status.Report
	at time.Time
}

func (s *sample) rates(v status.VIP) []string {
	i := slices.IndexFunc(s.VIPs, func(old status.VIP) bool { return old.Address == v.Address && old.SeenFrom == v.SeenFrom })
	if i < 0 {
		return []string{"-", "-", "-"}
	}
	rate := func(now, before uint64) string {
		if now < before { // It has wrapped, or started anew.
			return "-"
		}
		value, unit := float64(now-before)/time.Since(s.at).Seconds(), 0
		for ; value >= 10000; value /= 1000 {
			unit++
		}
		return fmt.Sprintf("%.0f%s", value, []string{"", "k", "M", "G", "T", "P", "E"}[unit])
	}
	now, before := v.Traffic(), s.VIPs[i].Traffic()
	return []string{rate(now.Connections, before.Connections), rate(now.BytesIn, before.BytesIn), rate(now.BytesOut, before.BytesOut)}
}

func showStatus(p *printer, r status.Report, last *sample) {
	p.problems(r.Problems)
	p.paragraph()
	rows := [][]string{{"VIP", "HOLDER", "METHOD", "SERVICES", "BACKENDS", "CONNECTIONS"}}
	if last != nil {
		rows[0] = append(rows[0], "CONNECTIONS/S", "BYTES-IN/S", "BYTES-OUT/S")
	}
	if p.wide {
		rows[0] = append(rows[0], "PORTS", "INTERFACE", "VRID", "SOURCE")
	}
	list := func(items []string, none string) string { return cmp.Or(strings.Join(items, ","), none) }
	for _, v := range r.VIPs {
		var methods, services, ports []string
		for _, port := range v.Ports {
			methods, ports = append(methods, port.Method), append(ports, fmt.Sprint(port.Port, "/", port.Protocol))
		}
		for _, s := range v.Services {
			services = append(services, s.Name)
		}
		healthy, total := v.Backends()
		row := []string{
			v.Address.String(), whoHas(v), list(slices.Compact(slices.Sorted(slices.Values(methods))), cmp.Or(when(v.Delegated, "Delegate"), "-")), list(services, "-"),
			fmt.Sprint(healthy, "/", total), cmp.Or(when(v.Held() || v.Announced() || v.OpenConnections() > 0, fmt.Sprint(v.OpenConnections())), "-"),
		}
		if last != nil {
			row = append(row, last.rates(v)...)
		}
		if p.wide {
			row = append(row, list(ports, "-"), cmp.Or(v.Interface, "-"), cmp.Or(when(v.VRID > 0, fmt.Sprint(v.VRID)), "-"), v.Source)
		}
		rows = append(rows, row)
	}
	switch {
	case len(r.VIPs) > 0:
		p.table(rows)
	case r.Complete():
		p.line("", "There are no VIPs.")
	default:
		p.line("", "The VIPs are not known; see the problems above.")
	}
	if showSessions(p, r); p.wide {
		showNodesAndPools(p, r)
		return
	}
	var drained []string
	for _, n := range r.Nodes {
		drained = append(drained, when(n.Drained, n.Name))
	}
	if names := commas(drained...); names != "" {
		p.paragraph()
		p.line(yellow, "Drained or cordoned: "+names)
	}
}

// whoHas names a VIP's holder, and the nodes that announce it.
func whoHas(v status.VIP) string {
	list := func(nodes []string, elsewhere bool) string {
		return cmp.Or(strings.Join(nodes, ","), when(elsewhere, "<unknown>"), "<none>")
	}
	holder := when(v.Elected(), list(v.Holders, v.HeldElsewhere))
	if v.BGP == nil {
		return holder
	}
	const mostNames = 3
	if len(v.BGP.Nodes) > mostNames {
		return strings.TrimPrefix(fmt.Sprintf("%s+bgp:%d-nodes", holder, len(v.BGP.Nodes)), "+")
	}
	return strings.TrimPrefix(holder+"+bgp:"+list(v.BGP.Nodes, v.BGP.Elsewhere), "+")
}

func showSessions(p *printer, r status.Report) {
	sessions, withheld := [][]string{{"NODE", "PEER", "ADDRESS", "STATE", "ROUTES"}}, [][]string{{"VIP", "NOT ANNOUNCED"}}
	for _, s := range r.Sessions {
		address := cmp.Or(when(s.Address.IsValid(), s.Address.String()), "-")
		sessions = append(sessions, []string{s.Node, s.Peer, address, cmp.Or(when(s.Up, "up"), "down"), fmt.Sprint(s.Routes)})
	}
	for _, v := range r.VIPs {
		if v.BGP != nil && p.wide {
			for _, reason := range v.BGP.Reasons() {
				withheld = append(withheld, []string{v.Address.String(), reason})
			}
		}
	}
	showTables(p, sessions, withheld)
}

func showNodesAndPools(p *printer, r status.Report) {
	nodes, pools := [][]string{{"NODE", "READY", "DRAINED", "VERSION", "CONFIG"}}, [][]string{{"POOL", "USED", "SIZE"}}
	for _, n := range r.Nodes {
		nodes = append(nodes, []string{n.Name, fmt.Sprint(n.Ready), fmt.Sprint(n.Drained), n.Version, cmp.Or(when(n.Config > 0, fmt.Sprint(n.Config)), "-")})
	}
	for _, pool := range r.Pools {
		pools = append(pools, []string{pool.Name, fmt.Sprint(pool.Used), cmp.Or(when(pool.DHCP, "DHCP"), fmt.Sprint(pool.Size))})
	}
	showTables(p, nodes, pools)
}

// showTables leaves out those that have only a heading.
func showTables(p *printer, tables ...[][]string) {
	for _, rows := range tables {
		if len(rows) > 1 {
			p.paragraph()
			p.table(rows)
		}
	}
}
