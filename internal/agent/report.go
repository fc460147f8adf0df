package agent

import (
	"errors"

	"github.com/lbctl/lbctl/internal/model/status"
)

// report says how this node and its VIPs stand.
func (a *agent) report() status.Report {
	r := a.controller.Status()
	r.Nodes = []status.Node{{Name: a.NodeName, Version: a.version, Ready: a.ready() == nil, Drained: a.elector.Drained(), Firewalld: a.firewalld.Load()}}
	r.Problems = append(a.problems.List(), r.Problems...)
	for i := range r.Problems {
		r.Problems[i].Node = a.NodeName
	}
	groups := a.elector.Groups()
	for i, vip := range r.VIPs {
		group := groups[vip.Address]
		r.VIPs[i].Interface, r.VIPs[i].VRID, r.VIPs[i].Holders = group.ID.Interface, group.ID.VRID, group.Holders
		r.VIPs[i].HeldElsewhere = group.Advertised
	}
	return r
}

func (a *agent) ready() error {
	switch err := a.controller.Ready(); {
	case err != nil:
		return err
	case a.elector != nil:
		return a.elector.Ready()
	case a.controller.Impaired(): // With no election, there is no one to yield to.
		return errors.New("HAProxy does not serve all ports; see the log")
	}
	return nil
}
