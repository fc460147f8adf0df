package agent

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// preflight finds what the node lacks before anything is changed.
func preflight(o Options) error {
	if err := host.CheckPrivilege(); err != nil {
		return err
	}
	if _, err := exec.LookPath("keepalived"); err != nil {
		return errors.New("keepalived is not on PATH: install keepalived, or use lbctl's image")
	}
	if o.Interface == "" {
		return nil
	}
	interfaces, err := net.Interfaces()
	var names []string
	for _, i := range interfaces {
		if i.Name == o.Interface {
			return nil
		}
		names = append(names, i.Name)
	}
	if err == nil {
		err = fmt.Errorf("there is no interface %s: set --interface to one of %s, or leave it out", o.Interface, strings.Join(names[:min(len(names), 12)], ", "))
	}
	return err
}

// openIPVS loads the module if need be.
func openIPVS() (ipvs.Kernel, error) {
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
