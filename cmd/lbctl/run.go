package main

import (
	"cmp"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/lbctl/lbctl/internal/agent"
	"github.com/lbctl/lbctl/internal/linux/host"
)

func runCommand(o *agent.Options) *cobra.Command {
	var logs logFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the agent on this node",
		Example: `  lbctl run --configmap lbctl-system/lbctl
  lbctl run --config /etc/lbctl.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logger, err := logs.logger(cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if old := o.KeepalivedVIP != nil; !old || os.Getenv("POD_NAME") == "" { // or else its Pod is asked
				o.NodeName = cmp.Or(o.NodeName, nodeName())
			}
			if err := o.Resolve(); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			return agent.Run(ctx, *o, buildVersion(), logger)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.ConfigMap, "configmap", "", "`NAMESPACE/NAME` of the ConfigMap that lists the VIPs")
	f.StringVar(&o.ConfigFile, "config", "", "config `FILE`, followed live; it wins over the ConfigMap")
	f.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig `FILE` (default: the Pod's service account, else kubectl's)")
	f.StringVar(&o.NodeName, "node-name", "", "this node's `NAME` (default: $NODE_NAME, else the host name)")
	f.StringVar(&o.NodeSelector, "node-selector", "", "label `SELECTOR` of the nodes that run lbctl (default: its Pod's, else all nodes)")
	f.StringVar(&o.AnnounceSelector, "announce-selector", "", "label `SELECTOR` of those that hold and announce VIPs; the others only forward (default: all)")
	f.BoolVar(&o.Tunnels, "tunnels", true, "use IP in IP to a node that DSR cannot reach directly")
	f.StringVar(&o.Interface, "interface", "", "`LINK` of the VIPs (default: the one on the VIP's subnet, else the one with the node's address)")
	f.StringVar(&o.Forwarder, "forwarder", agent.ForwardByIPVS, "ipvs, or none to only hold the VIPs and let programs on the node answer for them")
	f.Uint8Var(&o.Election.FirstVRID, "vrid", 50, "VRID of the first group")
	f.Uint8Var(&o.Election.Groups, "vrrp-groups", 4, "number of groups that the VIPs of a link hash into")
	f.DurationVar(&o.Election.Interval, "vrrp-interval", 100*time.Millisecond, "time between VRRP adverts")
	f.BoolVar(&o.Election.Unicast, "unicast", false, "send adverts to each peer instead of by multicast")
	f.StringVar(&o.LocalVRIDs, "local-vrids", "100-199", "`RANGE` of VRIDs for Services with externalTrafficPolicy: Local, and for pools that choose their nodes")
	f.BoolVar(&o.Allocation.OwnClassOnly, "own-class-only", false, "leave Services with no loadBalancerClass to another load balancer")
	f.StringSliceVar(&o.Allocation.Classes, "also-class", nil, "loadBalancerClass `NAME` of another load balancer, whose Services lbctl serves too")
	f.StringVar(&o.ClusterID, "cluster-id", "", "`TEXT` that tells this installation from others on the LAN (default: the UID of kube-system)")
	f.BoolVar(&o.ProbeAddresses, "probe-addresses", true, "claim a VIP only when no other machine answers for it")
	f.BoolVar(&o.ProbePods, "probe-pods", true, "test whether this node reaches other nodes' pods, and yield the VIPs if it alone does not")
	f.Uint16Var(&o.HeartbeatPort, "heartbeat-port", 9412, "UDP port of the heartbeat, the same on all nodes")
	f.StringVar(&o.HeartbeatKeyFile, "heartbeat-key-file", "", "`FILE` with a shared key that signs heartbeats, lookups and tunnels")
	f.DurationVar(&o.DrainTimeout, "drain-timeout", 2*time.Minute, "how long a backend that is no longer listed keeps its connections")
	f.DurationVar(&o.IdleTimeout, "idle-timeout", 24*time.Hour, "how long an idle TCP connection lasts")
	f.BoolVar(&o.Recirculate, "recirculate", true, "let the CNI judge clients whose address the pod sees, so that a NetworkPolicy holds")
	f.StringVar(&o.IPTablesBackend, "iptables-backend", "auto", "auto, legacy or nft")
	f.Uint32Var(&o.Marks.Connection, "connmark", 0x3000, "the two bits of the connection mark that lbctl uses")
	f.Uint32Var(&o.Marks.Packet, "mark-mask", 0x6, "the two bits of the packet mark that lbctl uses")
	f.Uint32Var(&o.Marks.Tiers, "dsr-mark", 0x6c0000, "the first of the 0x4000 marks that name the IPVS services of DSR and DR")
	f.Uint32("route-mark", 0x6c, "has no effect; see --mark-mask")
	for name, hex := range map[string]string{"connmark": "0x3000", "mark-mask": "0x6", "dsr-mark": "0x6c0000", "route-mark": "0x6c"} {
		f.Lookup(name).DefValue = hex
	}
	f.StringVar(&o.HTTPAddress, "http-address", ":9412", "`ADDRESS` of /healthz, /readyz, /metrics and /status")
	f.BoolVar(&o.PrivateStatus, "private-status", false, "close /status; \"kubectl lb\" then needs the rights of a viewer")
	f.BoolVar(&o.OpenFirewalld, "open-firewalld", false, "have firewalld admit the ports of the VIPs")
	f.StringVar(&host.NetSysctls, "net-sysctls", "/proc/sys/net", "`FOLDER` where the host's /proc/sys/net is writable")
	f.StringVar(&o.DaemonSet, "daemonset", "", "`NAMESPACE/NAME` of the agent's DaemonSet; once that is deleted, the agent cleans the node as it stops")
	installationFlags(cmd, &o.Installation, true)
	logs.register(f)
	return cmd
}

func nodeName() string {
	hostname, _ := os.Hostname() // cannot fail on Linux
	return cmp.Or(os.Getenv("NODE_NAME"), strings.ToLower(hostname))
}
