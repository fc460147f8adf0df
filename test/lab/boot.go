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

	"golang.org/x/sync/errgroup"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// WorkDir has the control plane's files and logs. It exists only inside the lab.
const WorkDir = "/run/lab"

// The test process's side of the two LANs. It is the client, and has the API server.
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

// machine is labd. All scenarios of a run share it, one after another.
var machine *rpc.Client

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

func boot() error {
	if !exists(binary("labd")) || !exists(binary("lbctl")) {
		return errors.New("bin/labd or bin/lbctl is missing; run \"make lab\"")
	}
	if err := settle(); err != nil {
		return err
	}
	start, where := startNamespaces, "this machine's kernel"
	if useGuest() {
		start, where = startGuest, "a QEMU guest, since this kernel has no IPVS"
	}
	fmt.Printf("lab: starting etcd, kube-apiserver and %s\n", where)
	if err := start(); err != nil {
		return err
	}
	if err := ip(outside); err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(startControlPlane)
	group.Go(func() error {
		return withLog("machine", poll(3*time.Minute, func() error {
			conn, err := net.DialTimeout("tcp", wire.Address, 300*time.Millisecond)
			if err == nil {
				machine = rpc.NewClient(conn)
			}
			return err
		}))
	})
	return group.Wait()
}

func startNamespaces() error {
	cmd := exec.Command(binary("labd"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	if err := spawn("machine", cmd); err != nil {
		return err
	}
	return ip(fmt.Sprintf("link add lan-a type veth peer name eth0 netns %d\nlink add lan-b type veth peer name eth1 netns %[1]d", cmd.Process.Pid))
}

func startGuest() error {
	guest, err := filepath.EvalSymlinks(binary("tools/guest"))
	if err != nil {
		return fmt.Errorf("%w; run \"make lab\"", err)
	}
	modules, err := filepath.EvalSymlinks(guest + "/lib/modules")
	if err != nil {
		return err
	}
	if err := ip("tuntap add lan-a mode tap\ntuntap add lan-b mode tap"); err != nil {
		return err
	}
	accelerator := "tcg,thread=multi,tb-size=2000"
	if haveKVM() {
		accelerator = "kvm"
	}
	return spawn("machine", exec.Command("qemu-system-x86_64",
		"-accel", accelerator, "-cpu", "max", "-smp", "2", "-m", "3G", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", guest+"/vmlinuz", "-initrd", guest+"/initrd",
		// With random addresses, the emulator would translate a program anew at each
		// start, and stall the whole guest whenever its cache overflowed. Without
		// tsc=reliable, the guest reads the time from an emulated device, which is slow.
		"-append", fmt.Sprintf("console=ttyS0 quiet panic=-1 mitigations=off norandmaps tsc=reliable net.ifnames=0 labd=%q modules=%q", binary("labd"), modules),
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-netdev", "tap,id=a,ifname=lan-a,script=no,downscript=no", "-device", "virtio-net-pci,netdev=a,romfile=",
		"-netdev", "tap,id=b,ifname=lan-b,script=no,downscript=no", "-device", "virtio-net-pci,netdev=b,romfile="))
}

// spawn starts a program whose output goes to a log of the given name.
func spawn(name string, cmd *exec.Cmd) error {
	log, err := os.OpenFile(filepath.Join(WorkDir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	return errors.Join(cmd.Start(), log.Close())
}

// withLog adds the end of the named log to err, unless err is nil.
func withLog(name string, err error) error {
	if err == nil {
		return nil
	}
	text, _ := os.ReadFile(filepath.Join(WorkDir, name+".log"))
	return fmt.Errorf("%s: %w\n%s", name, err, text[max(0, len(text)-4000):])
}

// ip runs ip commands, one a line, on the client's side.
func ip(commands string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(commands + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}

// poll returns nil once try does, or its last error when time is up.
func poll(timeout time.Duration, try func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		began := time.Now()
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		// A costly condition is asked less often, to leave the nodes their CPU.
		time.Sleep(min(max(50*time.Millisecond, time.Since(began)), 500*time.Millisecond))
	}
}
