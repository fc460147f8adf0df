package agent

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/lbctl/lbctl/internal/dataplane"
	"github.com/lbctl/lbctl/internal/election"
	"github.com/lbctl/lbctl/internal/firewall"
	"github.com/lbctl/lbctl/internal/haproxy"
	"github.com/lbctl/lbctl/internal/host"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Cleanup removes all that an installation made on this node, and returns the
// VIPs that it had. Modules and sysctls stay, since others may rely on them.
// warn is told of a record that cannot be read.
func Cleanup(in Installation, warn func(error)) ([]netip.Addr, error) {
	if err := host.CheckPrivilege(); err != nil {
		return nil, err
	}
	lock, err := in.lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	kernel, err := openIPVS()
	if err != nil {
		return nil, err
	}
	proxy, err := haproxy.New(haproxy.Options{Dir: in.proxyDir()}) // ends one that a killed agent left
	if err != nil {
		return nil, err
	}
	plane, err := dataplane.New(dataplane.Options{
		Table: ipvs.NewTable(kernel, 0), Sets: in.sets(), Proxy: proxy, Record: in.record(),
		Relay: func(netip.Addr, bool) error { return nil }, // the whole table goes below
		OnRecord: func(err error) {
			if err != nil {
				warn(err)
			}
		},
	})
	if err != nil {
		return nil, err
	}

	// The records go last, so that a cleanup that fails can be run again.
	vips := plane.Owned()
	if _, err := host.RemoveAddresses(plane.Owns); err != nil {
		return nil, err
	}
	if err := errors.Join(slices.Collect(maps.Values(plane.Remove(vips)))...); err != nil {
		return nil, err
	}
	if err := errors.Join(firewall.RemoveChains(in.sets(), firewall.NFT), firewall.RemoveChains(in.sets(), firewall.Legacy)); err != nil {
		return nil, err
	}
	own, relay := in.tables(firewall.Marks{})
	err = errors.Join(own.Remove(), relay.Remove(), in.sets().Destroy(), in.record().Remove(), in.snapshot().Remove(), in.drained().Remove(),
		os.RemoveAll(election.KeepalivedDir(in.RunDir)), os.RemoveAll(in.socket()), os.Remove(in.lockFile()))
	// These fail, rightly, on a mount point or a folder with others' files.
	_, _ = os.Remove(in.RunDir), os.Remove(in.StateDir)
	return vips, err
}
