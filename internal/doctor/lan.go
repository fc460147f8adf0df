package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/plan"
)

// listenFor outlasts the one-second adverts of most VRRP speakers.
const listenFor = 1500 * time.Millisecond

// LAN looks for clashes before lbctl is installed: with the VRIDs of the settings, and with the VIPs.
func LAN(ctx context.Context, links []model.Link, settings policy.Settings, vips []model.Candidate) (findings []problem.Problem, err error) {
	adverts, err := lan.ListenAdverts()
	if err != nil {
		return nil, err
	}
	defer func() { _ = adverts.Close() }()
	for _, link := range links {
		if len(link.Subnets()) > 0 {
			_ = adverts.Join(link.Name) // it has just gone
		}
	}
	select {
	case <-ctx.Done():
	case <-time.After(listenFor):
	}
	for _, s := range adverts.Speakers() {
		if s.VRID >= settings.FirstVRID && s.VRID-settings.FirstVRID < settings.Groups {
			findings = append(findings, problem.New(problem.VRIDClash, fmt.Sprintf("VRID %d on %s", s.VRID, s.Link),
				"%s sends VRRP adverts for %s; unless that is a peer of this installation, choose another --vrid", s.Source, s.Advertises))
		}
	}

	var admitted []model.Candidate
	for _, vip := range vips {
		if err := plan.Admit(vip.Address, model.Nodes{}, nil, links); err != nil {
			findings = append(findings, problem.New(problem.AddressRefused, vip.Address, "%v", err))
		} else {
			admitted = append(admitted, vip)
		}
	}
	election := policy.Lay(policy.LayoutInputs{Settings: policy.Settings{Groups: 1}, Links: links, VIPs: admitted}, policy.Layout{})
	for _, onLink := range election.Groups {
		for addr, answer := range lan.Probe(onLink.ID.Interface, onLink.Addresses) {
			if len(answer.MACs) > 0 {
				findings = append(findings, problem.New(problem.AddressInUse, addr, "%s answers for it on %s; unless that is a peer, free the address or choose another", answer.MACs[0], onLink.ID.Interface))
			}
		}
	}
	return append(findings, election.Problems...), nil
}
