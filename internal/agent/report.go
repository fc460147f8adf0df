package agent

import (
	"context"
	"errors"
	"time"

	"github.com/lbctl/lbctl/internal/status"
)

// report says how this node and its VIPs stand. Beside an error it lacks the VIPs.
func (a *agent) report(ctx context.Context) (status.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	r, err := a.controller.Inspect(ctx, a.proxy.Stats)
	r.Nodes = []status.Node{{Name: a.NodeName, Version: a.version, Ready: a.ready() == nil, Drained: a.elector.Drained(), Firewalld: a.firewalld.Load()}}
	r.Problems = append(a.problems.List(), r.Problems...)
	for i := range r.Problems {
		r.Problems[i].Node = a.NodeName
	}
	seats := a.elector.Seats()
	for i, vip := range r.VIPs {
		seat := seats[vip.Address]
		r.VIPs[i].Interface, r.VIPs[i].VRID, r.VIPs[i].Holders = seat.ID.Interface, seat.ID.VRID, seat.Holders
		r.VIPs[i].HeldElsewhere = seat.Advertised
	}
	return r, err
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
