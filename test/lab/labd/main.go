// Command labd is the lab's half on the kernel that has IPVS. It is PID 1 of a
// QEMU guest, or of a set of namespaces on this machine. Its links eth0 and
// eth1 lead to the test process.
package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"net/rpc"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"

	moby "github.com/moby/ipvs"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab/wire"
)

const switches = `
for n in $(seq 100); do ip link show eth1 >/dev/null 2>&1 && break; sleep 0.1; done
mkdir -p /run/netns /run/hosts
for n in /proc/sys/net/bridge/bridge-nf-call-*; do [ ! -e $n ] || echo 0 >$n; done
ip -batch - <<END
link set lo up
link add lan-a address 02:00:00:00:0a:fd type bridge mcast_snooping 0
link add lan-b type bridge mcast_snooping 0
link set eth0 master lan-a up
link set eth1 master lan-b up
link set lan-a up
link set lan-b up
address add 192.0.2.253/24 dev lan-a
END`

// Machine has the methods that the test process calls.
type Machine struct {
	mu        sync.Mutex
	processes map[int]*process
	servers   map[string]*server
	handles   map[string]*netlink.Handle
	tables    map[string]*moby.Handle
}

func main() {
	if os.Getpid() != 1 {
		log.Fatal("labd is started by the lab, as PID 1")
	}
	m := &Machine{processes: map[int]*process{}, servers: map[string]*server{}, handles: map[string]*netlink.Handle{}, tables: map[string]*moby.Handle{}}
	err := errors.Join(
		os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
		unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""),
		unix.Mount("proc", "/proc", "proc", 0, ""),
		unix.Mount("tmpfs", "/run", "tmpfs", 0, ""),
		rpc.Register(m))
	if err != nil {
		log.Fatal(err)
	}
	var setup wire.Process
	if err := m.Run(wire.Script{Text: switches}, &setup); err != nil || setup.Code != 0 {
		log.Fatalf("set up the switches: %v %s", err, setup.Output)
	}
	listener, err := net.Listen("tcp", wire.Address)
	if err != nil {
		log.Fatal(err)
	}
	rpc.Accept(listener)
}

// on runs do on a thread of its own that has the host's network, /run and name.
func on(host string, do func() error) error {
	if host == "" {
		return do()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with us
		namespace, err := netns.GetFromName(host)
		if err != nil {
			result <- fmt.Errorf("host %s: %w", host, err)
			return
		}
		run := "/run/hosts/" + host
		err = errors.Join(netns.Set(namespace), namespace.Close(), os.MkdirAll(run, 0o755), unix.Unshare(unix.CLONE_NEWNS|unix.CLONE_NEWUTS))
		if err == nil {
			err = errors.Join(unix.Mount(run, "/run", "", unix.MS_BIND, ""), unix.Sethostname([]byte(host)))
		}
		if err == nil {
			err = do()
		}
		result <- err
	}()
	return <-result
}

// Fetch makes a request from a host.
func (m *Machine) Fetch(r wire.Request, answer *string) error {
	return on(r.Host, func() (err error) {
		*answer, err = r.Fetch()
		return err
	})
}

// Addresses lists the addresses of each host in turn.
func (m *Machine) Addresses(hosts []string, all *[][]netip.Addr) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, host := range hosts {
		if m.handles[host] == nil {
			err := on(host, func() (err error) {
				m.handles[host], err = netlink.NewHandle(unix.NETLINK_ROUTE)
				return err
			})
			if err != nil {
				return err
			}
		}
		list, err := m.handles[host].AddrList(nil, netlink.FAMILY_ALL)
		for errors.Is(err, netlink.ErrDumpInterrupted) {
			list, err = m.handles[host].AddrList(nil, netlink.FAMILY_ALL)
		}
		if err != nil {
			return err
		}
		if link, _ := m.handles[host].LinkByName("kube-ipvs0"); link != nil { // What kube-proxy puts there is not held.
			list = slices.DeleteFunc(list, func(a netlink.Addr) bool { return a.LinkIndex == link.Attrs().Index })
		}
		var addresses []netip.Addr
		for _, a := range list {
			addr, _ := netip.AddrFromSlice(a.IP)
			addresses = append(addresses, addr.Unmap())
		}
		*all = append(*all, addresses)
	}
	return nil
}

// Reset ends every process and server, and removes every host.
func (m *Machine) Reset(_ bool, result *wire.Process) error {
	m.mu.Lock()
	for _, p := range m.processes {
		p.signal(syscall.SIGKILL)
		<-p.done
	}
	for _, s := range m.servers {
		s.close()
	}
	for _, h := range m.handles {
		h.Close()
	}
	for _, table := range m.tables {
		table.Close()
	}
	clear(m.tables)
	clear(m.processes)
	clear(m.servers)
	clear(m.handles)
	m.mu.Unlock()
	// A namespace can linger, so unplug the hosts to be sure that they are gone.
	return m.Run(wire.Script{Text: `ip link delete group 7 2>/dev/null || true; ip -all netns delete; rm -rf /run/hosts/*`}, result)
}
