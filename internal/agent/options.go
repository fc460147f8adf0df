// Package agent assembles the parts of a running lbctl, and takes away what
// one has made.
package agent

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/installation"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source/legacy"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// maxGroups keeps a heartbeat within one packet.
const maxGroups = 32

// longestIdleTimeout is within what IPVS, conntrack and HAProxy can count: 2^31 ms.
const longestIdleTimeout = 24 * 24 * time.Hour

// The values of --forwarder.
const (
	ForwardByIPVS  = "ipvs"
	ForwardNothing = "none"
)

// Options are the flags of "lbctl run".
type Options struct {
	installation.Installation
	ConfigMap, ConfigFile, Kubeconfig string
	NodeName, NodeSelector, ClusterID string
	Interface, Forwarder              string
	// AnnounceSelector, if set, picks the peers that hold and announce VIPs.
	AnnounceSelector string
	Tunnels          bool
	// Election has all settings but the identity.
	Election policy.Settings
	// Allocation has OwnClassOnly; Resolve adds LocalVRIDs to it.
	Allocation       ipam.Policy
	LocalVRIDs       string
	HTTPAddress      string
	HeartbeatPort    uint16
	HeartbeatKeyFile string
	ProbeAddresses   bool
	ProbePods        bool
	DrainTimeout     time.Duration
	IdleTimeout      time.Duration
	Recirculate      bool
	IPTablesBackend  string
	Marks            firewall.Marks
	// PrivateStatus closes /status, and OpenFirewalld has firewalld admit the VIPs.
	PrivateStatus, OpenFirewalld bool
	// DaemonSet, if set, is the NAMESPACE/NAME of the one whose deletion has the agent clean up.
	DaemonSet string
	// APIServer, if set, replaces the address in the kubeconfig.
	APIServer string
	// Namespace, if set, is the only one whose Services are seen.
	Namespace string
	// KeepalivedVIP is set if the agent stands in for that tool.
	KeepalivedVIP *legacy.KeepalivedVIP
}

// Resolve checks the Options and fills in their defaults.
func (o *Options) Resolve() error {
	if err := o.Installation.Resolve(); err != nil {
		return err
	}
	for flag, name := range map[string]string{"--configmap": o.ConfigMap, "--daemonset": o.DaemonSet} {
		if _, err := config.ParseName(name); name != "" && err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	for flag, selector := range map[string]string{"--node-selector": o.NodeSelector, "--announce-selector": o.AnnounceSelector} {
		if _, err := labels.Parse(selector); err != nil {
			return fmt.Errorf("%s: %w; write it like role=lb,zone=a", flag, err)
		}
	}
	local := &o.Allocation
	if _, err := fmt.Sscanf(o.LocalVRIDs+"\n", "%d-%d\n", &local.FirstVRID, &local.LastVRID); err != nil || local.FirstVRID < 1 || local.FirstVRID > local.LastVRID {
		return fmt.Errorf("--local-vrids %q: write a range within 1-255, like 100-199", o.LocalVRIDs)
	}
	switch e := o.Election; {
	case o.ConfigMap == "" && o.ConfigFile == "":
		return errors.New("nothing to serve: pass --configmap NAMESPACE/NAME, --config FILE, or both")
	case e.Groups < 1 || e.Groups > maxGroups:
		return fmt.Errorf("--vrrp-groups %d: use 1 to %d", e.Groups, maxGroups)
	case e.FirstVRID < 1 || int(e.FirstVRID)+int(e.Groups) > 256:
		return fmt.Errorf("--vrid %d: with %d groups, use 1 to %d", e.FirstVRID, e.Groups, 256-int(e.Groups))
	case o.servesPools() && e.FirstVRID <= local.LastVRID && int(local.FirstVRID) < int(e.FirstVRID)+int(e.Groups):
		return fmt.Errorf("--vrid %d: its groups overlap --local-vrids %s; move one of the two", e.FirstVRID, o.LocalVRIDs)
	case !keepalived.ValidInterval(e.Interval):
		return fmt.Errorf("--vrrp-interval %s: use a multiple of 10ms, up to 40s", e.Interval)
	case o.Interface != "" && !keepalived.ValidInterface(o.Interface):
		return fmt.Errorf("--interface %q: use up to 15 letters, digits and _.-", o.Interface)
	case o.Forwarder != ForwardByIPVS && o.Forwarder != ForwardNothing:
		return fmt.Errorf("--forwarder %q: use ipvs or none", o.Forwarder)
	case o.HeartbeatPort == 0:
		return errors.New("--heartbeat-port 0: use the same port, from 1 to 65535, on all nodes")
	case o.DrainTimeout < 0:
		return fmt.Errorf("--drain-timeout %s: use 0 or more", o.DrainTimeout)
	case bits.OnesCount32(o.Marks.Connection) != 2:
		return fmt.Errorf("--connmark %#x: use two bits, such as 0x3000", o.Marks.Connection)
	case o.IdleTimeout < time.Second || o.IdleTimeout > longestIdleTimeout:
		return fmt.Errorf("--idle-timeout %s: use 1s to %s", o.IdleTimeout, longestIdleTimeout)
	case bits.OnesCount32(o.Marks.Packet) != 2:
		return fmt.Errorf("--mark-mask %#x: use two bits that nothing else uses, such as 0x6", o.Marks.Packet)
	case o.Marks.Tiers == 0 || o.Marks.Tiers%firewall.TierMarks != 0:
		return fmt.Errorf("--dsr-mark %#x: use a multiple of %#x whose range nothing else uses, such as 0x6c0000", o.Marks.Tiers, firewall.TierMarks)
	case o.IPTablesBackend != "auto" && o.IPTablesBackend != string(firewall.Legacy) && o.IPTablesBackend != string(firewall.NFT):
		return fmt.Errorf("--iptables-backend %q: use auto, legacy or nft", o.IPTablesBackend)
	}
	return nil
}

// clustered reports whether the agent has an API server to talk to.
func (o *Options) clustered() bool { return o.ConfigMap != "" || o.Kubeconfig != "" }

// servesPools is false for a second installation, since two allocators would fight over each Service.
func (o *Options) servesPools() bool {
	return o.clustered() && o.Instance == "" && o.KeepalivedVIP == nil
}

// configMap is zero if there is none.
func (o *Options) configMap() model.Name {
	name, _ := config.ParseName(o.ConfigMap) // Resolve has checked it
	return name
}

// ledger names the ConfigMap of allocated addresses, and the allocator's Lease.
func (o *Options) ledger() model.Name {
	return model.Name{Namespace: cmp.Or(o.configMap().Namespace, os.Getenv("POD_NAMESPACE"), "lbctl-system"), Name: "lbctl-allocations"}
}

// identity tells this installation's elections from any other's on the LAN.
func (o *Options) identity(clusterID string) string {
	if o.ClusterID != "" {
		clusterID = o.ClusterID
	}
	return clusterID + "/" + o.Instance
}
