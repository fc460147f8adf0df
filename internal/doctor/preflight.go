package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

// Preflight finds what keeps an agent from starting, before it changes anything. link is --interface.
func Preflight(link string) error {
	if err := host.CheckPrivilege(); err != nil {
		return err
	}
	if _, err := exec.LookPath("keepalived"); err != nil {
		return errors.New("keepalived is not on PATH: install keepalived, or use lbctl's image")
	}
	if link == "" {
		return nil
	}
	interfaces, err := net.Interfaces()
	var names []string
	for _, i := range interfaces {
		if i.Name == link {
			return nil
		}
		names = append(names, i.Name)
	}
	if err == nil {
		err = fmt.Errorf("there is no interface %s: set --interface to one of %s, or leave it out", link, strings.Join(names[:min(len(names), 12)], ", "))
	}
	return err
}

// BeforeInstall checks a node that has no agent, for one that is to run with these settings and VIPs.
func BeforeInstall(ctx context.Context, links []model.Link, heartbeatPort uint16, settings policy.Settings, vips []model.Candidate) ([]Check, error) {
	setup := Setup{Links: lanLinks(links), HeartbeatPort: heartbeatPort, Backend: firewall.Detect()}
	setup.Surroundings = Survey(setup.Backend, "")
	findings, zone := Node(ctx, setup)
	details := map[string]string{}
	if slices.ContainsFunc(findings, func(p problem.Problem) bool { return p.Code == problem.NoPrivilege }) {
		return Sort(findings, details, false)[:1], nil // The rest would be guesswork.
	}
	if vips == nil {
		details["clashes"] = "VRIDs only; -f FILE adds the addresses"
	}
	clashes, err := LAN(ctx, links, settings, vips)
	return Report(append(findings, clashes...), setup, zone, false, details), err
}
