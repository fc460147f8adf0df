package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/source/legacy"
)

const keepalivedVIP = "kube-keepalived-vip"

// withCommand names the command for the arguments of an old manifest, which has none.
func withCommand(args []string) []string {
	has := func(flags ...string) bool {
		return len(args) > 0 && strings.HasPrefix(args[0], "-") && slices.ContainsFunc(args, func(arg string) bool {
			name, _, _ := strings.Cut(arg, "=")
			return slices.Contains(flags, name)
		})
	}
	switch {
	case has("--services-configmap"):
		return append([]string{keepalivedVIP}, args...)
	case has("--tcp-services", "--target-service", "--forward-services", "--ssl-cert", "--balance-algorithm", "--error-page", "--default-return-code", "--syslog"):
		return append([]string{"service-loadbalancer"}, args...)
	}
	return args
}

// keepalivedVIPCommand is "run" with the old tool's flags and defaults added.
func keepalivedVIPCommand(o *agent.Options) *cobra.Command {
	cmd := runCommand(o)
	cmd.Use, cmd.Short, cmd.Hidden = keepalivedVIP, "Run the agent as kube-keepalived-vip ran", true
	cmd.Example = "  lbctl --services-configmap=default/vip-configmap"
	o.KeepalivedVIP = &legacy.KeepalivedVIP{Notify: os.Getenv("KEEPALIVED_NOTIFY")}
	var (
		httpPort  uint16
		namespace string
		watchAll  bool
	)
	f := cmd.Flags()
	f.StringVar(&o.ConfigMap, "services-configmap", "", "as --configmap")
	f.BoolVar(&o.Election.Unicast, "use-unicast", false, "as --unicast")
	f.StringVar(&o.Interface, "iface", "", "as --interface")
	f.StringVar(&o.Namespace, "watch-namespace", "", "the only `NAMESPACE` whose Services are seen")
	f.StringVar(&namespace, "namespace", "", "as --watch-namespace")
	f.BoolVar(&watchAll, "watch-all-namespaces", false, "overrides --namespace")
	f.StringVar(&o.APIServer, "apiserver-host", "", "`URL` of the API server")
	f.BoolVar(&o.KeepalivedVIP.ProxyMode, "proxy-protocol-mode", false, "serve every entry through HAProxy")
	f.Uint16Var(&httpPort, "http-port", 8080, "`PORT` of /health, /readyz and /metrics")
	ignoreFlags(f, []string{"release-vips", "use-kubernetes-cluster-service"}, []string{"vrrp-version", "vrrp-password"})

	cmd.PreRunE = func(*cobra.Command, []string) error {
		if f.Changed("vrrp-groups") {
			return errors.New("--vrrp-groups: there is one VRID here, as there was; switch to \"lbctl run\" for more")
		}
		// The old account may not read the cluster's identity.
		o.Election.Groups, o.ClusterID = 1, cmp.Or(o.ClusterID, keepalivedVIP+" "+o.ConfigMap)
		if !f.Changed("http-address") {
			o.HTTPAddress = fmt.Sprint(":", httpPort)
		}
		if !watchAll {
			o.Namespace = cmp.Or(o.Namespace, namespace)
		}
		return nil
	}
	return cmd
}

// ignoreFlags accepts flags that have no use any more, and those of glog.
func ignoreFlags(f *pflag.FlagSet, switches, values []string) {
	const usage = "has no effect"
	f.StringP("v", "v", "", usage)
	for _, name := range append(switches, "logtostderr", "alsologtostderr", "skip_headers") {
		f.Bool(name, false, usage)
	}
	for _, name := range append(values, "stderrthreshold", "vmodule", "log_dir", "log_file", "log_backtrace_at", "log-flush-frequency") {
		f.String(name, "", usage)
	}
	f.VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Hidden || flag.Usage == usage })
}
