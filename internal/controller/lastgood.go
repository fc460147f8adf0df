package controller

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/pkg/informers"
)

// LastGood is the last good state: enough to serve after a restart with no API
// server or a broken source. Every later version must be able to read it.
type LastGood struct {
	source.Saved
	Cluster *savedCluster `json:"cluster,omitempty"`
	// Owners says who serves each port of a shared or allocated VIP, and how.
	Owners map[netip.Addr][]savedOwner `json:"owners,omitempty"`
	// Answered are the nodes known to answer probes.
	Answered []netip.Addr `json:"answered,omitempty"`
	// OpenPaths are those known to carry DSR.
	OpenPaths []model.Path `json:"openPaths,omitempty"`
	// OpenTunnels are apart, since the first release would take them for direct paths.
	OpenTunnels []model.Path `json:"openTunnels,omitempty"`
	// Bypassed is that of model.Health.
	Bypassed bool `json:"bypassed,omitempty"`
}

type savedOwner struct {
	Port    model.PortKey `json:"port"`
	Service model.Name    `json:"service"`
	Method  model.Method  `json:"method,omitempty"`
}

// savedCluster is the part of a cluster that the VIPs use.
type savedCluster struct {
	ID       string                  `json:"id"`
	NodeList []model.Node            `json:"nodes,omitempty"`
	Services map[string]savedService `json:"services,omitempty"`
}

type savedService struct {
	Service model.Service `json:"service"`
	Slices  []model.Slice `json:"slices,omitempty"`
}

func (s *savedCluster) Service(name model.Name) (model.Service, bool) {
	saved, found := s.Services[name.String()]
	return saved.Service, found
}

func (s *savedCluster) Slices(name model.Name) []model.Slice {
	return s.Services[name.String()].Slices
}

func (s *savedCluster) Nodes() []model.Node { return s.NodeList }

// VersionedConfigMap finds nothing: Saved has its entries, already parsed.
func (s *savedCluster) VersionedConfigMap(model.Name) (none model.ConfigMap, found bool) {
	return none, false
}

// ServiceNames has none: Saved has what was made of them.
func (s *savedCluster) ServiceNames() []model.Name { return nil }

// Records has none: nothing is allocated without the API server.
func (s *savedCluster) Records() []informers.Record { return nil }

// lastPlan returns as much of a VIP's last plan as the next one depends on.
func (s LastGood) lastPlan(addr netip.Addr) (last model.VIP) {
	for _, o := range s.Owners[addr] {
		last.Ports = append(last.Ports, model.Port{Key: o.Port, Owner: o.Service, Method: o.Method})
	}
	return last
}

// save hands the current state to the writer, in place of any that still waits.
func (c *Controller) save() {
	if c.view == nil {
		return
	}
	s := LastGood{Saved: c.config.Saved(), Owners: map[netip.Addr][]savedOwner{}, Bypassed: c.shared.Health.Bypassed}
	var open []model.Path
	s.Answered, open = c.health.Proven()
	for _, path := range open {
		if path.Tunnel {
			s.OpenTunnels = append(s.OpenTunnels, path)
		} else {
			s.OpenPaths = append(s.OpenPaths, path)
		}
	}
	if c.view.stale {
		s.Cluster = c.saved.Cluster
	} else if c.view.Cluster != nil {
		s.Cluster = &savedCluster{ID: c.view.id, NodeList: slices.Clone(c.shared.Nodes.List()), Services: map[string]savedService{}}
		for i, node := range s.Cluster.NodeList {
			if node.Name != c.Node { // They are long, and only a node's own place it.
				s.Cluster.NodeList[i].Labels = nil
			}
		}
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
