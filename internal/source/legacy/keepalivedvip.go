// Package legacy translates the settings of the two tools that lbctl succeeds,
// kube-keepalived-vip and service-loadbalancer, into its own config.
package legacy

import (
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// KeepalivedVIP is how kube-keepalived-vip was started.
type KeepalivedVIP struct {
	// ProxyMode sends every entry through HAProxy.
	ProxyMode bool
	// Notify is a command that is run on each VRRP transition.
	Notify string
}

// Translate gives an entry of the ConfigMap's short form the meaning that it had.
func (k KeepalivedVIP) Translate(vip model.Entry) model.Entry {
	switch {
	case vip.Method == model.DSR || vip.Method == model.HTTP: // It had neither.
	case k.ProxyMode || vip.Method == model.PROXY:
		vip.Method = model.PROXY // Only an entry that said so has a ProxyProtocol.
	default:
		vip.Scheduler, vip.Affinity = "wlc", 30*time.Minute
	}
	return vip
}
