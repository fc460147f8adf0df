package lab

import (
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// The client's side of the two LANs, which also has the API server.
const outside = `
link set lo up
address add 192.0.2.200/24 dev lan-a
address add 192.0.2.254/24 dev lan-a
address add 2001:db8::f:c8/64 dev lan-a nodad
address add 2001:db8::f:fe/64 dev lan-a nodad
address add 198.51.100.200/24 dev lan-b
link set lan-a up
link set lan-b up
`

// Emulated reports whether the nodes run in a QEMU guest with no acceleration.
func Emulated() bool { return useGuest() && !haveKVM() }

func useGuest() bool {
	return !exists("/proc/net/ip_vs") || exists(binary("use-guest"))
}

func haveKVM() bool {
	cpu, _ := os.ReadFile("/proc/cpuinfo")
	return exists("/dev/kvm") && (strings.Contains(string(cpu), " vmx ") || strings.Contains(string(cpu), " svm "))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func binary(name string) string { return filepath.Join(Root(), "bin", name) }

// boot starts labd and the control plane.
func (b *testbed) boot() (err error) {
	if err := os.Mkdir(b.path(""), 0o700); err != nil {
		return err
	}
	if out, err := exec.Command("ip", "netns", "add", b.name).CombinedOutput(); err != nil {
		return fmt.Errorf("ip netns add: %w: %s", err, out)
	}
	if b.network, err = netns.GetFromName(b.name); err != nil {
		return err
	}
	start, where := b.startNamespaces, "this machine's kernel"
	if b.inGuest() {
		start, where = b.startGuest, "a QEMU guest, since this kernel has no IPVS"
	}
	fmt.Printf("lab: starting %s: etcd, kube-apiserver, and nodes on %s\n", b.name, where)
	if err := start(); err != nil {
		return err
	}
	if err := b.ip(outside); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(b.startControlPlane)
	group.Go(b.connect)
	if err := group.Wait(); err != nil {
		return err
	}
	return errors.Join(b.checkClock(), b.favourPackets())
}

func (b *testbed) inGuest() bool { return b.ipvs && useGuest() }

func (b *testbed) connect() error {
	return b.withLog("machine", poll(3*time.Minute, func() error {
		return b.asClient(func() error {
			conn, err := (&net.Dialer{Timeout: 300 * time.Millisecond, Control: failWhenUnheard}).Dial("tcp", wire.Address)
			if err == nil {
				b.machine = rpc.NewClient(conn)
			}
			return err
		})
	}))
}

// failWhenUnheard has the calls to a machine that hangs fail, so that its scenario does not hang with it.
func failWhenUnheard(_, _ string, socket syscall.RawConn) (err error) {
	const limit = 3 * time.Minute
	_ = socket.Control(func(fd uintptr) { // It fails only on one that is closed.
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
	})
	return err
}

func (b *testbed) startNamespaces() error {
	cmd := exec.Command(binary("labd"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	if err := b.spawn("machine", cmd); err != nil {
		return err
	}
	return b.ip(fmt.Sprintf("link add lan-a type veth peer name eth0 netns %d\nlink add lan-b type veth peer name eth1 netns %[1]d", cmd.Process.Pid))
}

func (b *testbed) startGuest() error {
	guest, err := filepath.EvalSymlinks(binary("tools/guest"))
	if err != nil {
		return fmt.Errorf("%w; run \"make lab\"", err)
	}
	modules, err := filepath.EvalSymlinks(guest + "/lib/modules")
	if err != nil {
		return err
	}
	if err := b.ip("tuntap add lan-a mode tap\ntuntap add lan-b mode tap"); err != nil {
		return err
	}
	clock, err := clockArguments()
	if err != nil {
		return err
	}
	accelerator, cpu, cores, timers := "tcg,thread=multi,tb-size=2000", "max", "2", "on"
	if haveKVM() {
		accelerator = "kvm"
	} else if b.lenient() {
		// Emulating a newer processor's extensions, or two cores that must keep each
		// other informed, costs more than it gives: this takes a third of the CPU time.
		// Timers that fire only at the kernel's tick spare most of an idle agent's wake-ups.
		cpu, cores, timers = "qemu64", "1", "off"
	}
	return b.spawn("machine", b.Command("qemu-system-x86_64",
		// With room for only one core, QEMU 7.2 leaves out the guest's memory barriers. A virtio queue can then stall for good.
		"-accel", accelerator, "-cpu", cpu, "-smp", cores+",maxcpus=2", "-m", "3G", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", guest+"/vmlinuz", "-initrd", guest+"/initrd",
		// With random addresses, the emulator would translate a program anew at each
		// start, and stall the whole guest whenever its cache overflowed.
		"-append", fmt.Sprintf("console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 transparent_hugepage=never rcupdate.rcu_expedited=1 norandmaps %s nr_cpus=%s highres=%s net.ifnames=0 labd=%q modules=%q", clock, cores, timers, binary("labd"), modules),
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-netdev", "tap,id=a,ifname=lan-a,script=no,downscript=no", "-device", "virtio-net-pci,netdev=a,romfile=",
		"-netdev", "tap,id=b,ifname=lan-b,script=no,downscript=no", "-device", "virtio-net-pci,netdev=b,romfile="))
}
