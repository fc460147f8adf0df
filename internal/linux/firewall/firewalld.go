package firewall

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/google/nftables"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	firewalldName = "org.fedoraproject.FirewallD1"
	firewalldPath = "/org/fedoraproject/FirewallD1"
	redialAfter   = 2 * time.Second
)

// firewalldRuns looks for its rules. The system bus is asked only once they have been seen, since
// on Talos its socket leads to a stand-in that a second client can hang. With a back end, it also
// finds a firewalld that writes iptables rules, which takes running a program.
func firewalldRuns(backend Backend) bool {
	if runs := HasTable(nftables.TableFamilyINet, "firewalld"); runs || backend == "" {
		return runs
	}
	return backend.HasChain("filter", "INPUT_ZONES")
}

// FirewalldChecksIPv6Sources reports whether it has its reverse path filter in nftables. That asks for
// the best route back to a packet's source, and so drops what is recirculated.
func FirewalldChecksIPv6Sources() (checks bool) {
	for _, chain := range []string{"filter_PREROUTING", "raw_PREROUTING"} { // the second before version 1
		_ = askNetfilter(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, unix.NFPROTO_INET, func(_ uint16, value []byte) {
			checks = checks || bytes.Contains(value, nl.ZeroTerminated("fib"))
		}, nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated("firewalld")), nl.NewRtAttr(unix.NFTA_RULE_CHAIN, nl.ZeroTerminated(chain)))
	}
	return checks
}

// WatchFirewalld calls flushed whenever firewalld may have emptied the tables: when it reloads,
// starts or stops. It has firewalld forward what arrives on the trusted link, if any, as it forwards what
// kube-proxy has rewritten. It runs until ctx ends, and is content to find no firewalld.
func WatchFirewalld(ctx context.Context, logger *slog.Logger, backend Backend, trusted string, flushed func()) {
	const thoroughEvery = 30
	for round := 0; ; round++ {
		if firewalldRuns(map[bool]Backend{true: backend}[round%thoroughEvery == 0]) {
			if err := followBus(ctx, logger, trusted, flushed); err != nil {
				logger.Debug("no system bus", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialAfter): // godbus does not reconnect
		}
	}
}

func followBus(ctx context.Context, logger *slog.Logger, trusted string, flushed func()) error {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer func() { _ = bus.Close() }()
	for _, match := range [][]dbus.MatchOption{
		{dbus.WithMatchInterface(firewalldName), dbus.WithMatchMember("Reloaded")},
		{dbus.WithMatchInterface("org.freedesktop.DBus"), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, firewalldName)},
	} {
		if err := bus.AddMatchSignal(match...); err != nil {
			return err
		}
	}
	signals := make(chan *dbus.Signal, 8)
	bus.Signal(signals)
	logger.Info("watching for firewalld on the system bus")
	changed := func() {
		if flushed(); trusted == "" {
			return
		}
		call := bus.Object(firewalldName, firewalldPath).CallWithContext(ctx, firewalldName+".zone.changeZoneOfInterface", dbus.FlagNoAutoStart, "trusted", trusted)
		if call.Err != nil { // It has stopped, or the link is in that zone already.
			logger.Debug("firewalld did not change a zone", "link", trusted, "error", call.Err)
		}
	}
	changed() // it may have happened while we were away
	for signal := range signals {
		if signal.Name != "org.freedesktop.DBus.NameAcquired" {
			logger.Info("firewalld changed; checking the rules", "signal", signal.Name)
			changed()
		}
	}
	return nil
}

// FirewalldLacks returns the options of firewall-cmd that it takes to let VRRP and the
// heartbeats in on a link, and its zone. It returns none if firewalld does not run.
func FirewalldLacks(ctx context.Context, backend Backend, link string, heartbeatPort uint16) (zone string, options []string) {
	if !firewalldRuns(backend) {
		return "", nil
	}
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return "", nil
	}
	defer func() { _ = bus.Close() }()
	call := func(result any, method string, args ...any) {
		if err == nil {
			err = bus.Object(firewalldName, firewalldPath).CallWithContext(ctx, firewalldName+"."+method, dbus.FlagNoAutoStart, args...).Store(result)
		}
	}
	if call(&zone, "zone.getZoneOfInterface", link); zone == "" {
		call(&zone, "getDefaultZone")
	}
	var (
		vrrp, heartbeats bool
		richRules        []string
	)
	port := fmt.Sprint(heartbeatPort)
	call(&vrrp, "zone.queryProtocol", zone, "vrrp")
	call(&heartbeats, "zone.queryPort", zone, port, "udp")
	if call(&richRules, "zone.getRichRules", zone); err != nil || zone == "trusted" {
		return "", nil
	}
	rich := strings.Join(richRules, " ")
	if !vrrp && !strings.Contains(rich, `"vrrp"`) && !strings.Contains(rich, `"112"`) {
		options = append(options, "--add-protocol=vrrp")
	}
	if !heartbeats && !strings.Contains(rich, port) {
		options = append(options, "--add-port="+port+"/udp")
	}
	return zone, options
}
