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
