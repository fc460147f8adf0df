package host

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// CheckPrivilege reports a missing capability, with its cure.
func CheckPrivilege() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	if sets[0].Effective&needed != needed {
		return errors.New("no privilege to change the network (CAP_NET_ADMIN and CAP_NET_RAW): run as root, or set securityContext.privileged: true")
	}
	return nil
}

// LoadModule loads a kernel module. Its error matters only if the feature then
// proves missing: a module may be built in, with no modprobe to say so.
func LoadModule(name string) error {
	if out, err := exec.Command("modprobe", name).CombinedOutput(); err != nil {
		return fmt.Errorf("modprobe %s: %w: %s", name, err, strings.Join(strings.Fields(string(out)), " "))
	}
	return nil
}

// MissingModules returns those that are neither loaded, built in nor installed.
func MissingModules(names []string) []string {
	var index string
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		if _, err := os.Stat("/sys/module/" + name); err == nil {
			return true
		}
		if index == "" {
			for _, list := range []string{"modules.builtin", "modules.dep"} {
				text, _ := os.ReadFile(filepath.Join("/lib/modules", Sysctl("kernel/osrelease"), list))
				index += string(text) + "\n"
			}
		}
		return strings.Contains(index, "/"+name+".ko")
	})
}
