package controller

import (
	"net/netip"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/plan"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

// Snapshot is the last good state: enough to serve after a restart with no API
// server or a broken source. Every later version must be able to read it.
type Snapshot struct {
	// Sources has each source's last good entries, by the source's name.
	Sources map[string]config.Config `json:"sources,omitempty"`
	Cluster *savedCluster            `json:"cluster,omitempty"`
	// Owners says who serves each port of a shared or allocated VIP, and how.
	Owners map[netip.Addr][]savedOwner `json:"owners,omitempty"`
	// Answered are the nodes known to answer probes.
	Answered []netip.Addr `json:"answered,omitempty"`
	// OpenPaths are those known to carry DSR.
	OpenPaths []plan.Path `json:"openPaths,omitempty"`
}

type savedOwner struct {
	Port    ipvs.Key       `json:"port"`
	Service informers.Name `json:"service"`
	Method  config.Method  `json:"method,omitempty"`
}

// savedCluster is the part of a cluster that the VIPs use.
type savedCluster struct {
	ID       string                  `json:"id"`
	NodeList []informers.Node        `json:"nodes,omitempty"`
	Services map[string]savedService `json:"services,omitempty"`
}

type savedService struct {
	Service informers.Service `json:"service"`
	Slices  []informers.Slice `json:"slices,omitempty"`
}

func (s *savedCluster) Service(name informers.Name) (informers.Service, bool) {
	saved, found := s.Services[name.String()]
	return saved.Service, found
}

func (s *savedCluster) Slices(name informers.Name) []informers.Slice {
	return s.Services[name.String()].Slices
}

func (s *savedCluster) Nodes() []informers.Node { return s.NodeList }

// ConfigMap finds nothing: Sources has its entries, already parsed.
func (s *savedCluster) ConfigMap(informers.Name) (map[string]string, bool) { return nil, false }

// ServiceNames has none: Sources has what was made of them.
func (s *savedCluster) ServiceNames() []informers.Name { return nil }

// Records has none: nothing is allocated without the API server.
func (s *savedCluster) Records() []informers.Record { return nil }

// lastPlan returns as much of a VIP's last plan as the next one depends on.
func (s Snapshot) lastPlan(addr netip.Addr) (last plan.VIP) {
	for _, o := range s.Owners[addr] {
		last.Ports = append(last.Ports, plan.Port{Service: ipvs.Service{Key: o.Port}, Owner: o.Service, Method: o.Method})
	}
	return last
}

// save hands the current state to the writer, in place of any that still waits.
func (c *Controller) save() {
	if c.view == nil {
		return
	}
	report := c.health.Report()
	s := Snapshot{Sources: map[string]config.Config{}, Owners: map[netip.Addr][]savedOwner{}, Answered: report.Answered, OpenPaths: report.Open}
	for _, src := range c.sources.all() {
		if src.whole {
			s.Sources[src.name] = src.good
		}
	}
	if c.view.stale {
		s.Cluster = c.saved.Cluster
	} else if c.view.Cluster != nil {
		s.Cluster = &savedCluster{ID: c.view.id, NodeList: c.nodes.List(), Services: map[string]savedService{}}
		for name := range c.users {
			if service, found := c.view.Service(name); found {
				s.Cluster.Services[name.String()] = savedService{service, c.view.Slices(name)}
			}
		}
	}
	for addr, v := range c.vips {
		if entry := c.entries[addr]; entry.Allocated || len(entry.Services)+min(len(entry.Ports), 1)+min(len(entry.Site.Routes), 1) > 1 {
			for _, port := range v.plan.Ports {
				s.Owners[addr] = append(s.Owners[addr], savedOwner{port.Key, port.Owner, port.Method})
			}
		}
	}
	select {
	case <-c.saves:
	default:
	}
	c.saves <- s
}
