package agent

import (
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/controller"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/state"
)

// Installation tells one lbctl on a node from another.
type Installation struct {
	// Instance is empty for the default one.
	Instance string
	// RunDir and StateDir are empty for their defaults.
	RunDir, StateDir string
}

var instanceName = regexp.MustCompile(`^[a-z0-9]{0,12}$`)

// Resolve checks the Installation and fills in its defaults.
func (in *Installation) Resolve() (err error) {
	if !instanceName.MatchString(in.Instance) {
		return fmt.Errorf("--instance %q: use up to 12 lower-case letters and digits", in.Instance)
	}
	for dir, parent := range map[*string]string{&in.RunDir: "/run", &in.StateDir: "/var/lib"} {
		if *dir == "" {
			*dir = filepath.Join(parent, in.name())
		}
		if *dir, err = filepath.Abs(*dir); err != nil {
			return err
		}
	}
	return nil
}

func (in *Installation) name() string {
	if in.Instance == "" {
		return "lbctl"
	}
	return "lbctl-" + in.Instance
}

func (in *Installation) sets() firewall.Sets { return firewall.Sets{Prefix: in.name()} }
func (in *Installation) socket() string      { return filepath.Join(in.RunDir, "control.sock") }
func (in *Installation) proxyDir() string    { return filepath.Join(in.RunDir, "haproxy") }
func (in *Installation) lockFile() string    { return filepath.Join(in.RunDir, "lock") }

// tables returns the routing tables, whose numbers come from the instance's name.
//
// IPVS balances a node's own connections even where the VIP is elsewhere. If it picks
// a backend on that very node, it keeps the packet's route, which leads out to the
// LAN. So own routes those packets locally beforehand. relay takes in the packets of
// direct routing; it lists each VIP, since the hop to the pod bears the mark too.
func (in *Installation) tables(marks firewall.Marks) (own, relay host.LocalTable) {
	number := int(crc32.ChecksumIEEE([]byte(in.Instance)) % 1_000_000)
	return host.LocalTable{Table: 108_000_000 + number, Mark: marks.Route, Mask: ^uint32(0), OwnOnly: true},
		host.LocalTable{Table: 109_000_000 + number, Mark: marks.Tiers, Mask: firewall.TierMask}
}

func (in *Installation) record() state.File[forwardipvs.Record] {
	return state.File[forwardipvs.Record](filepath.Join(in.StateDir, "owned.json"))
}

func (in *Installation) lastGood() state.File[controller.LastGood] {
	return state.File[controller.LastGood](filepath.Join(in.StateDir, "last-good.json"))
}

// held is the record of the forwarder none.
func (in *Installation) held() state.File[[]netip.Addr] {
	return state.File[[]netip.Addr](filepath.Join(in.StateDir, "held.json"))
}

func (in *Installation) drained() state.File[bool] {
	return state.File[bool](filepath.Join(in.StateDir, "drained.json"))
}

// lock keeps a second agent, or a cleanup, from acting beside the first.
func (in *Installation) lock() (*os.File, error) {
	if err := os.MkdirAll(in.RunDir, 0o700); err != nil {
		return nil, fmt.Errorf("%w: choose a writable --run-dir", err)
	}
	file, err := os.OpenFile(in.lockFile(), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w: choose a writable --run-dir", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("an agent is running with the folder %s: stop it first, or give a second installation its own --instance", in.RunDir)
	}
	return file, nil
}
