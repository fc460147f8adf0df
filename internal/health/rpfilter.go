package health

import (
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/linux/host"
	"github.com/lbctl/lbctl/internal/model"
)

// linkMemory is how long a look at a link's rp_filter holds.
const linkMemory = 3 * time.Second

type linkLook struct {
	at time.Time
	// strict is the link's name if it is strict.
	strict string
	drops  bool
}

// dropsClients reports whether a link that let a probe in, since that came from a
// node, would drop the packets of clients, whose way back is by the VIP's link.
func (m *Monitor) dropsClients(link int, uplinks []string) bool {
	look := m.links[link]
	if link != 0 && time.Since(look.at) > linkMemory {
		look = linkLook{at: time.Now(), strict: host.StrictLink(link)}
	}
	drops := look.strict != "" && len(uplinks) > 0 && !slices.Contains(uplinks, look.strict)
	look.drops = look.drops || drops
	m.links[link] = look
	return drops
}

// StrictLink names a link whose rp_filter keeps DSR from reaching this node, if there is one.
func (m *Monitor) StrictLink() string {
	var sample *model.PathProbe
	m.mu.Lock()
	for _, look := range m.links {
		if look.drops && time.Since(look.at) < 2*linkMemory {
			m.mu.Unlock()
			return look.strict
		}
	}
	for _, p := range m.paths.watched {
		if p.Via.Is4() && (sample == nil || p.Via.Less(sample.Via)) {
			sample = new(p.PathProbe)
		}
	}
	m.mu.Unlock()
	// A strict tunnel drops the probes too, so look at the one that we would send by.
	if sample != nil {
		if tunnel := host.LinkTo(sample.Via); tunnel != host.LinkTo(sample.Node) {
			return host.StrictLink(tunnel)
		}
	}
	return ""
}
