package agent

import (
	"errors"
	"fmt"

	moby "github.com/moby/ipvs"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// openIPVS loads the module if need be.
func openIPVS() (*moby.Handle, error) {
	kernel, err := ipvs.Open()
	if !errors.Is(err, ipvs.ErrUnavailable) {
		return kernel, err
	}
	cause := host.LoadModule("ip_vs")
	if kernel, err = ipvs.Open(); errors.Is(err, ipvs.ErrUnavailable) {
		return nil, fmt.Errorf("%w (%w): install the ip_vs modules on the host, and mount its /lib/modules into the container", err, cause)
	}
	return kernel, err
}

// Prepare loads the modules that the kernel would not load by itself, and sets the sysctls that any agent needs.
// A node without IPVS is no error: it can still hold VIPs, and its agent says what it lacks.
func Prepare() error {
	if err := host.CheckPrivilege(); err != nil {
		return err
	}
	_ = host.LoadModule("nf_conntrack") // It may be built in.
	if _, err := openIPVS(); errors.Is(err, ipvs.ErrUnavailable) {
		return nil
	}
	_, err := host.EnsureSysctls(host.Needs{})
	return err
}
