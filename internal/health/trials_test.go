package health

import (
	"log/slog"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

func TestTheWatcherTriesOnlyWhatTheCountersPointAt(t *testing.T) {
	backend := status.Backend{Address: netip.MustParseAddrPort("10.0.0.1:80"), InUse: true}
	var outcome status.Trial
	w := Watcher{
		Plans: func() []model.VIP { return []model.VIP{{Address: netip.MustParseAddr("192.0.2.1")}} },
		Observe: func([]model.VIP) [][]status.Port {
			return [][]status.Port{{{Port: 80, Protocol: "TCP", Backends: []status.Backend{backend}}}}
		},
		Connect:  func(netip.AddrPort) status.Trial { return outcome },
		Problems: problem.NewBoard(slog.New(slog.DiscardHandler)),
	}
	for _, step := range []struct {
		what               string
		connections, bytes uint64
		outcome            status.Trial
		problems           int
	}{
		{"the first reading", 5, 0, status.Refuses, 0},
		{"clients are answered", 5, 5000, status.Refuses, 0},
		{"clients give up", 5, 300, status.Answers, 0},
		{"clients are reset", 5, 200, status.Refuses, 1},
		{"they have stopped coming", 0, 0, status.Refuses, 1},
		{"it is mended", 0, 0, status.Answers, 0},
		{"nothing comes back", 1, 0, status.Silent, 1},
	} {
		backend.Connections, backend.BytesOut, outcome = backend.Connections+step.connections, backend.BytesOut+step.bytes, step.outcome
		if w.round(); len(w.Problems.List()) != step.problems {
			t.Errorf("%s: %v", step.what, w.Problems.List())
		}
	}
}
