package main

import (
	"strings"
	"testing"

	"github.com/lbctl/lbctl/internal/model/status"
)

func TestStatusSaysThereAreNoVIPsOnlyIfAllAgentsAreReady(t *testing.T) {
	ready, waiting := status.Node{Name: "a", Ready: true}, status.Node{Name: "b", Reason: "waiting for the API server"}
	for want, nodes := range map[string][]status.Node{
		"There are no VIPs.":                     {ready},
		"NotReady b: waiting for the API server": {ready, waiting},
		"NotReady c: its agent is not ready":     {{Name: "c"}}, // an earlier release gives no reason
	} {
		r, p := status.Merge([]status.Report{{Nodes: nodes}}), &printer{}
		showStatus(p, r, nil)
		if got := p.String(); !strings.HasPrefix(got, want) || strings.Contains(got, "no VIPs") != (len(r.Problems) == 0) {
			t.Errorf("want %q, got:\n%s", want, got)
		}
	}
}
