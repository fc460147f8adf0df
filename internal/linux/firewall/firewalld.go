package firewall

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	firewalldName = "org.fedoraproject.FirewallD1"
	redialAfter   = 2 * time.Second
)

// WatchFirewalld calls flushed whenever firewalld may have emptied the tables:
// when it reloads, starts or stops. It runs until ctx ends, and is content to
// find no system bus.
func WatchFirewalld(ctx context.Context, logger *slog.Logger, flushed func()) {
	for {
		if err := followBus(ctx, logger, flushed); err != nil {
			logger.Debug("no system bus", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialAfter): // godbus does not reconnect
		}
	}
}

func followBus(ctx context.Context, logger *slog.Logger, flushed func()) error {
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
	flushed() // it may have happened while we were away
	for signal := range signals {
		if signal.Name != "org.freedesktop.DBus.NameAcquired" {
			logger.Info("firewalld changed; checking the rules", "signal", signal.Name)
			flushed()
		}
	}
	return nil
}

// FirewalldLacks returns the options of firewall-cmd that it takes to let VRRP and the
// heartbeats in on a link, and its zone. It returns none if firewalld does not run.
func FirewalldLacks(ctx context.Context, link string, heartbeatPort uint16) (zone string, options []string) {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return "", nil
	}
	defer func() { _ = bus.Close() }()
	call := func(result any, method string, args ...any) {
		if err == nil {
			err = bus.Object(firewalldName, "/org/fedoraproject/FirewallD1").CallWithContext(ctx, firewalldName+"."+method, dbus.FlagNoAutoStart, args...).Store(result)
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
