package ipvs

import (
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

func keyOf(port model.Port) ipvs.Key {
	return ipvs.Key{Protocol: ipvs.Protocol(port.Key.Protocol), Address: port.Key.Address}
}

func serviceOf(key ipvs.Key, b model.Balancer) ipvs.Service {
	s := ipvs.Service{Key: key, Scheduler: b.Scheduler, HashPort: b.HashPort, Persistence: b.Persistence, DrainTimeout: b.DrainTimeout,
		Destinations: make([]ipvs.Destination, len(b.Destinations))}
	for i, d := range b.Destinations {
		s.Destinations[i] = ipvs.Destination(d)
	}
	return s
}
