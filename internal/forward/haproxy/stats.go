package haproxy

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

// Counters are those of a listener or a server, since the last reload.
type Counters struct {
	Active                         int
	Connections, BytesIn, BytesOut uint64
	// Enabled means that it takes new connections.
	Enabled bool
}

// Stats has all Counters.
type Stats map[[2]string]Counters

// Listener returns a listener's, if HAProxy has it.
func (s Stats) Listener(l model.Listener) (Counters, bool) {
	c, found := s[[2]string{listenerName(l), "FRONTEND"}]
	return c, found
}

// Server returns those of a server in the backend with that ID.
func (s Stats) Server(backend string, addr netip.AddrPort) Counters {
	return s[[2]string{backendName(backend), serverName(addr)}]
}

// Stats returns none if HAProxy does not run or answer.
func (d *Daemon) Stats() Stats {
	if d.current == nil {
		return nil
	}
	text, _ := ask(d.current.socket, "show stat", askTimeout)
	stats := Stats{}
	for line := range strings.Lines(text) {
		if f := strings.Split(line, ","); len(f) > 17 { // The columns never move.
			number := func(i int) uint64 {
				n, _ := strconv.ParseUint(f[i], 10, 64) // some are empty
				return n
			}
			stats[[2]string{f[0], f[1]}] = Counters{int(number(4)), number(7), number(8), number(9), !strings.HasPrefix(f[17], "MAINT")}
		}
	}
	return stats
}
