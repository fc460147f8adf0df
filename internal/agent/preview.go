package agent

import (
	"slices"

	"github.com/lbctl/lbctl/internal/announce"
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/controller"
	"github.com/lbctl/lbctl/internal/forward/haproxy"
	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/preview"
)

func (a *agent) preview(text []byte) (p preview.Preview, err error) {
	content := config.ParseAny(text)
	if len(content.Errors) > 0 {
		return p, content.Errors[0]
	}
	now, then, source, err := a.controller.Preview(content)
	if err != nil {
		return p, err
	}
	before, err := a.describe(now)
	if err != nil {
		return p, err
	}
	after, err := a.describe(then)
	return preview.Compare(source, before, after, a.report()), err
}

// describe asks each driver what it would make of a config.
func (a *agent) describe(o controller.Outlook) (s preview.State, err error) {
	elected, routed := announce.Split(model.Announcement{VIPs: o.Candidates, Sessions: o.Sessions, Advertisements: o.Config.BGP.Advertisements})
	if s.BIRD, err = a.announcer.BGP.Preview(routed); err != nil {
		return s, err
	}
	s.Keepalived, s.Problems, err = a.announcer.Preview(elected.VIPs)
	s.Config, s.VIPs, s.Problems = o.Config, o.VIPs, slices.Concat(o.Problems, s.Problems)
	if a.Forwarder == ForwardByIPVS && err == nil {
		s.IPVS, s.IPTables = forwardipvs.DescribeAll(o.VIPs, a.sets(), a.Marks, a.Recirculate)
		s.HAProxy, err = haproxy.Describe(o.VIPs, haproxy.Global{Socket: "admin.sock", IdleTimeout: a.IdleTimeout})
	}
	return s, err
}
