package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/importer"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source/file"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a config file or a ConfigMap manifest, offline",
		Example: `  lbctl check deploy/configmap.yaml
  kubectl -n lbctl-system get configmap lbctl -o yaml | lbctl check -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, _, err := readConfig(cmd, args[0])
			if err != nil {
				return err
			}
			slices.SortFunc(result.VIPs, func(a, b model.Entry) int { return a.Address.Compare(b.Address) })
			for _, vip := range result.VIPs {
				cmd.Printf("%s: %s\n", vip.Address, describe(vip))
			}
			for _, p := range result.Pools {
				cmd.Printf("pool %s: %s\n", p.Name, describePool(p))
			}
			if len(result.Neighbours) > 0 {
				cmd.Println("neighbours:", result.Neighbours)
			}
			cmd.Printf("ok: %s\n", count(len(result.VIPs), "VIP"))
			return nil
		},
	}
}

// readConfig reads a file, or with "-" standard input, and prints its faults.
func readConfig(cmd *cobra.Command, name string) (result config.Result, data []byte, err error) {
	if name == "-" {
		name = "standard input"
		data, err = file.Read(cmd.InOrStdin())
	} else {
		data, err = file.ReadFile(name)
	}
	if err != nil {
		return result, nil, err
	}
	result = config.ParseAny(data)
	if other := new(importer.Importer); len(result.Errors) > 0 && len(result.VIPs)+len(result.Pools) == 0 && len(data) <= config.MaxBytes && other.Read(name, data) == nil && other.Recognized() {
		return result, data, fmt.Errorf("%s is for MetalLB or kube-vip; convert it with \"lbctl import\"", name)
	}
	slices.SortStableFunc(result.Errors, func(a, b config.Error) int { return cmp.Compare(a.Line, b.Line) })
	for _, e := range result.Errors {
		cmd.PrintErrf("%s: %v\n", name, e)
	}
	if len(result.Errors) > 0 {
		err = fmt.Errorf("%s has %s", name, count(len(result.Errors), "error"))
	}
	return result, data, err
}

// describe says how an entry was understood.
func describe(vip model.Entry) string {
	var parts []string
	for _, name := range vip.Services {
		parts = append(parts, "Service "+name.String())
	}
	for _, p := range vip.Ports {
		parts = append(parts, fmt.Sprintf("port %d/%s to %v", p.Port, p.Protocol, p.Backends))
	}
	for _, r := range vip.Site.Routes {
		parts = append(parts, fmt.Sprintf("route %s to %s", r, r.Target)+when(r.StripPrefix, " with its prefix stripped")+when(r.Target.Cookie != "", " by cookie"))
	}
	switch {
	case len(parts) == 0:
		parts = append(parts, "address only")
	case vip.Method == model.Delegate:
		parts = append(parts, "method Delegate")
	default:
		parts = append(parts, "method "+string(vip.Method)+when(vip.ProxyProtocol > 0, fmt.Sprint(" v", vip.ProxyProtocol)), "scheduler "+vip.Scheduler)
	}
	if site := vip.Site; len(site.Routes) > 0 {
		parts = append(parts, fmt.Sprint("HTTP on port ", cmp.Or(site.Port, 80))+when(len(site.Certificates) > 0, fmt.Sprintf(", HTTPS on port %d with %q", cmp.Or(site.TLSPort, 443), site.Certificates)))
	}
	if vip.Interface != "" {
		parts = append(parts, "interface "+vip.Interface)
	}
	if len(vip.SourceRanges) > 0 {
		parts = append(parts, fmt.Sprint("only from ", vip.SourceRanges))
	}
	if c := vip.Check; c.Type != "" {
		parts = append(parts, fmt.Sprintf("check %s every %s (timeout %s, rise %d, fall %d)", strings.TrimSpace(c.Type+" "+c.Path), c.Interval, c.Timeout, c.Rise, c.Fall))
	}
	return strings.Join(parts, ", ")
}

func describePool(p model.Pool) string {
	parts := []string{cmp.Or(when(p.DHCP, "leases by DHCP"), fmt.Sprint(p.Ranges))}
	for _, option := range []struct {
		set  bool
		text string
	}{
		{p.AvoidBuggyIPs, "but none that ends in 0 or 255"}, {p.Priority > 0, fmt.Sprint("priority ", p.Priority)},
		{len(p.Namespaces) > 0, fmt.Sprint("only for ", p.Namespaces)}, {len(p.NamespaceSelectors) > 0, fmt.Sprintf("for namespaces with %q", p.NamespaceSelectors)},
		{len(p.ServiceSelectors) > 0, fmt.Sprintf("only for Services with %q", p.ServiceSelectors)}, {p.OnRequest, "on request"}, {p.Method != "", "method " + string(p.Method)},
		{p.ShareAcrossNamespaces, "shared across namespaces"}, {p.Interface != "", "interface " + p.Interface},
		{!p.Nodes.Empty(), "only on " + describeNodes(p.Nodes)}, {!p.PreferredNodes.Empty(), "preferably on " + describeNodes(p.PreferredNodes)}, {p.FailBack, "fails back"},
	} {
		if option.set {
			parts = append(parts, option.text)
		}
	}
	return strings.Join(parts, ", ")
}

func describeNodes(set model.NodeSet) string {
	parts := slices.Clone(set.Names)
	for _, selector := range set.Selectors {
		parts = append(parts, fmt.Sprintf("nodes with %q", selector))
	}
	return strings.Join(parts, " or ")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
