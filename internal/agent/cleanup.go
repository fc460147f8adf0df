package agent

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"slices"

	"github.com/lbctl/lbctl/internal/announce/vrrp"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/installation"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Cleanup removes all that an installation made on this node, and returns the
// VIPs that it had. Modules and sysctls stay, since others may rely on them.
// warn is told of a record that cannot be read.
func Cleanup(of installation.Installation, warn func(error)) ([]netip.Addr, error) {
	in := &Options{Installation: of}
	if err := host.CheckPrivilege(); err != nil {
		return nil, err
	}
	lock, err := in.Lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	// The records go last, so that a cleanup that fails can be run again.
	vips, err := in.held().Load()
	if err != nil {
		warn(err)
	}
	if _, err := host.RemoveAddresses(func(addr netip.Addr) bool { return slices.Contains(vips, addr) }); err != nil {
		return nil, err
	}
	if err := in.localRoutes().RemoveAll(); err != nil {
		return nil, err
	}
	if !exists(string(in.held())) || exists(string(in.record())) { // or else it has never used IPVS
		forwarded, err := cleanIPVS(in, warn)
		if err != nil {
			return nil, err
		}
		vips = append(vips, forwarded...)
	}
	err = errors.Join(firewall.NewAdvertScreen(in.Name()).Remove(), in.held().Remove(), in.lastGood().Remove(), in.drained().Remove(), in.keys().Remove(),
		os.RemoveAll(vrrp.KeepalivedDir(in.RunDir)), os.RemoveAll(in.birdDir()), os.RemoveAll(in.Socket()), os.Remove(in.LockFile()))
	// These fail, rightly, on a mount point or a folder with others' files.
	_, _ = os.Remove(in.RunDir), os.Remove(in.StateDir)
	return vips, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func cleanIPVS(in *Options, warn func(error)) ([]netip.Addr, error) {
	kernel, err := openIPVS()
	if err != nil {
		return nil, err
	}
	if err := haproxy.Cleanup(in.ProxyDir()); err != nil {
		return nil, err
	}
	own, relay, loop := in.tables(firewall.Marks{})
	return forwardipvs.Cleanup{
		Table: ipvs.NewTable(kernel, 0), Sets: in.sets(), Record: in.record(), Warn: warn, RemoveAddresses: host.RemoveAddresses,
		RemoveShared: func() error {
			// Where the bus cannot be reached, no rule has been added either.
			_ = firewall.AdmitInFirewalld(context.Background(), "", in.sets(), nil)
			var err error
			if in.Instance == "" { // A second installation may share it with the first.
				err = ipvs.StopBackup()
			}
			return errors.Join(err, forwardipvs.NewTunnels(in.sets(), firewall.Marks{}).Remove(), firewall.Uninstall(in.sets()), own.Remove(), relay.Remove(), loop.Remove())
		},
	}.Run()
}
