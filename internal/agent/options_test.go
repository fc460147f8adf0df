package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/firewall"
)

func goodOptions() Options {
	return Options{
		ConfigMap: "lbctl-system/lbctl", Forwarder: ForwardByIPVS, LocalVRIDs: "100-199", HeartbeatPort: 9412, IPTablesBackend: "auto",
		Election: policy.Settings{FirstVRID: 50, Groups: 4, Interval: 100 * time.Millisecond},
		Marks:    firewall.Marks{Connection: 0x3000, Packet: 0x6, Tiers: 0x6c0000}, IdleTimeout: time.Hour,
	}
}

func TestABadOptionIsNamed(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"<nil>":              func(*Options) {},
		"nothing to serve":   func(o *Options) { o.ConfigMap = "" },
		"--daemonset":        func(o *Options) { o.DaemonSet = "a/b/c" },
		"--forwarder":        func(o *Options) { o.Forwarder = "nft" },
		"--local-vrids":      func(o *Options) { o.LocalVRIDs = "200-100" },
		"--vrid 98":          func(o *Options) { o.Election.FirstVRID = 98 },
		"--vrid 254":         func(o *Options) { o.Election.FirstVRID = 254 },
		"--vrrp-interval":    func(o *Options) { o.Election.Interval = 15 * time.Millisecond },
		"--connmark":         func(o *Options) { o.Marks.Connection = 0x1000 },
		"--dsr-mark":         func(o *Options) { o.Marks.Tiers = 0x6c0001 },
		"--mark-mask":        func(o *Options) { o.Marks.Packet = 0x7 },
		"--idle-timeout":     func(o *Options) { o.IdleTimeout = 0 },
		"--iptables-backend": func(o *Options) { o.IPTablesBackend = "ebpf" },
	} {
		o := goodOptions()
		change(&o)
		if got := fmt.Sprint(o.Resolve()); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want it to start with %q", got, want)
		}
	}
}

// The names are keys in the state directory, and the order is that of precedence.
func TestSources(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"[ConfigMap lbctl-system/lbctl-allocations file /f ConfigMap lbctl-system/lbctl]": func(o *Options) { o.ConfigFile = "/f" },
		"[ConfigMap lbctl-system/lbctl]": func(o *Options) { o.Instance = "second" },
		"[file /f]":                      func(o *Options) { o.ConfigMap, o.ConfigFile = "", "/f" },
	} {
		a := agent{Options: goodOptions()}
		change(&a.Options)
		var names []string
		for _, src := range a.sources() {
			names = append(names, src.Name())
		}
		if got := fmt.Sprint(names); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
