package host

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const sysctlRoot = "/proc/sys"

// NetSysctls is where the settings under net/ are written. An unprivileged container has its own /proc/sys read-only.
var NetSysctls = sysctlRoot + "/net"

// Needs are the optional parts of forwarding.
type Needs struct {
	IPv4, IPv6, DirectRouting bool
	// IdleTimeout is how long conntrack must at least keep an idle TCP connection.
	IdleTimeout time.Duration
}

// EnsureSysctls turns on the settings that forwarding needs, and returns the
// names of those that were off.
func EnsureSysctls(needs Needs) (changed []string, err error) {
	names := []string{
		"net/ipv4/vs/conntrack", // lets iptables masquerade what IPVS forwards
		// Without these two, clients stick to removed and drained backends.
		"net/ipv4/vs/expire_nodest_conn",
		"net/ipv4/vs/expire_quiescent_template",
	}
	if needs.DirectRouting { // This lets a new holder place the packets of connections that it has not seen.
		names = append(names, "net/ipv4/vs/sloppy_sctp")
		if name := "net/netfilter/nf_conntrack_timestamp"; Sysctl(name) != "" { // Lookups go by age. Few kernels lack it.
			names = append(names, name)
		}
	}
	if needs.IPv4 {
		names = append(names, "net/ipv4/ip_forward")
	}
	if name := "net/ipv6/conf/all/forwarding"; needs.IPv6 {
		if Sysctl(name) == "0" {
			err = keepRouterAdverts()
		}
		names = append(names, name)
	}
	for _, name := range names {
		if value := Sysctl(name); value == "0" || value == "" {
			err = cmp.Or(err, writeSysctl(name, "1")) // one cause, one line
			changed = append(changed, strings.ReplaceAll(name, "/", "."))
		}
	}
	const established = "net/netfilter/nf_conntrack_tcp_timeout_established"
	if seconds, missing := strconv.Atoi(Sysctl(established)); missing == nil && seconds < int(needs.IdleTimeout.Seconds()) {
		err = cmp.Or(err, writeSysctl(established, strconv.Itoa(int(needs.IdleTimeout.Seconds()))))
		changed = append(changed, strings.ReplaceAll(established, "/", "."))
	}
	return changed, err
}

// SetGuessing says whether IPVS is to schedule the TCP packets and ICMP errors of connections that it does not know, or to let them pass.
func SetGuessing(on bool) (err error) {
	for _, name := range []string{"net/ipv4/vs/sloppy_tcp", "net/ipv4/vs/schedule_icmp"} {
		if want := map[bool]string{false: "0", true: "1"}[on]; Sysctl(name) != want {
			err = cmp.Or(err, writeSysctl(name, want))
		}
	}
	return err
}

// StrictLink names a link if it drops the packets whose way back is by another.
func StrictLink(index int) (name string) {
	links, err := listLinks(index)
	if err != nil || index == 0 {
		return ""
	}
	if name = links[0].name; max(Sysctl("net/ipv4/conf/all/rp_filter"), Sysctl("net/ipv4/conf/"+name+"/rp_filter")) != "1" {
		return ""
	}
	return name
}

// keepRouterAdverts lets links go on accepting router advertisements once the
// node forwards. It would lose its default route otherwise.
func keepRouterAdverts() error {
	paths, err := filepath.Glob(sysctlRoot + "/net/ipv6/conf/*/accept_ra")
	for _, path := range paths {
		name := strings.TrimPrefix(path, sysctlRoot+"/")
		if link := filepath.Base(filepath.Dir(name)); link != "all" && link != "default" && Sysctl(name) == "1" {
			err = cmp.Or(err, writeSysctl(name, "2"))
		}
	}
	return err
}

// Sysctl returns a setting, named with slashes, or "" if it cannot be read.
func Sysctl(name string) string {
	value, _ := os.ReadFile(filepath.Join(sysctlRoot, name))
	return strings.TrimSpace(string(value))
}

func writeSysctl(name, value string) error {
	if err := os.WriteFile(filepath.Join(NetSysctls, strings.TrimPrefix(name, "net/")), []byte(value), 0o600); err != nil {
		return fmt.Errorf("cannot set a sysctl (%w): run privileged, pass --net-sysctls, or set %s=%s on the host", err, strings.ReplaceAll(name, "/", "."), value)
	}
	return nil
}
