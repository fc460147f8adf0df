package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/godbus/dbus/v5"
)

// AdmitInFirewalld gives each of firewalld's zones a rule for each VIP whose link is in it, and removes those of other VIPs.
// lbctl's own rules still close the ports that are not served. The rules last until firewalld reloads.
// It does nothing where firewalld does not run.
func AdmitInFirewalld(ctx context.Context, backend Backend, sets Sets, links map[netip.Addr][]string) error {
	if !firewalldRuns(backend) {
		return nil
	}
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("reach firewalld: %w; mount the host's /run/dbus", err)
	}
	defer func() { _ = bus.Close() }()
	call := func(result any, method string, args ...any) {
		err = errors.Join(err, bus.Object(firewalldName, firewalldPath).CallWithContext(ctx, firewalldName+"."+method, dbus.FlagNoAutoStart, args...).Store(result))
	}
	// The priority tells whose a rule is. A positive one comes after the zone's own rules.
	ours := fmt.Sprintf(`rule priority="%d" `, 10800+crc32.ChecksumIEEE([]byte(sets.Prefix))%100)
	var (
		zones    []string
		fallback string
	)
	call(&zones, "zone.getZones")
	call(&fallback, "getDefaultZone")
	zoneOf, wanted := map[string]string{}, map[[2]string]bool{}
	for vip, names := range links {
		for _, link := range names {
			zone, known := zoneOf[link]
			if !known {
				call(&zone, "zone.getZoneOfInterface", link)
				zoneOf[link] = zone
			}
			wanted[[2]string{cmp.Or(zone, fallback), fmt.Sprintf(`%sfamily="ipv%d" destination address="%s" accept`, ours, FamilyOf(vip), vip)}] = true
		}
	}
	for _, zone := range zones {
		var rules []string
		call(&rules, "zone.getRichRules", zone)
		for _, rule := range rules {
			if err == nil && strings.HasPrefix(rule, ours) && !wanted[[2]string{zone, rule}] {
				call(new(string), "zone.removeRichRule", zone, rule)
			}
			delete(wanted, [2]string{zone, rule})
		}
	}
	for rule := range wanted {
		if err == nil {
			call(new(string), "zone.addRichRule", rule[0], rule[1], int32(0))
		}
	}
	return err
}
