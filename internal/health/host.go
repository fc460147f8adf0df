package health

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	conntrackPace = 300 * time.Millisecond
	// A CNI's routing changes only when its agent is restarted with other settings.
	routingPace, routingRetry = 30 * time.Second, 5 * time.Second
)

// Symptoms returns those that the probes show now.
func (m *Monitor) Symptoms() (symptoms []model.Symptom) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pods.lost(m.nodes.dead) {
		symptoms = append(symptoms, model.PodsLost)
	}
	if m.conntrackFull {
		symptoms = append(symptoms, model.ConntrackFull)
	}
	return symptoms
}

// WatchConntrack looks at the connection table until ctx ends. A full one still makes room by evicting
// connections that were never answered. So it is a fault only once it has dropped a new one.
func (m *Monitor) WatchConntrack(ctx context.Context) {
	var last uint32
	for wasFull, drops := false, false; sleep(ctx, conntrackPace); {
		full, dropped := firewall.ConntrackLoad()
		drops, wasFull, last = full && wasFull && (drops || dropped != last), full, dropped
		m.mu.Lock()
		m.conntrackFull = drops
		m.mu.Unlock()
	}
}

// ProbeHostRouting tests whether the replies of this node's pods pass IPVS, until ctx ends.
func (m *Monitor) ProbeHostRouting(ctx context.Context) {
	for next := time.After(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-next:
		case <-m.firstOwnPod:
		}
		pods := m.someOwnPods()
		if next = nil; len(pods) == 0 {
			continue
		}
		bypassed, known := lan.BypassesNetfilter(pods)
		if next = time.After(routingRetry); !known {
			continue
		}
		m.mu.Lock()
		changed := m.bypassed != bypassed
		m.bypassed, next = bypassed, time.After(routingPace)
		m.mu.Unlock()
		if changed {
			m.onChange()
		}
	}
}

func (m *Monitor) someOwnPods() (pods []netip.Addr) {
	const most = 4
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, vip := range m.byVIP {
		if len(vip.OwnPods) > 0 && len(pods) < most && !slices.Contains(pods, vip.OwnPods[0]) {
			pods = append(pods, vip.OwnPods[0])
		}
	}
	return pods
}
