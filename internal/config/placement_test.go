package config

import (
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestPlacement(t *testing.T) {
	node := model.Node{Name: "n1.example.com", Labels: map[string]string{"rack": "a"}}
	for fields, want := range map[string]model.Placement{
		"":                                 model.Unplaced,
		"nodes: n1.example.com":            model.Unplaced,
		"nodes: n2, nodeSelectors: rack=a": model.Unplaced,
		"nodeSelectors: [rack=b, dmz]":     model.Barred,
		"nodes: n2, preferredNodes: n1.example.com": model.Barred,
		"preferredNodeSelectors: rack":              model.Preferred,
		"preferredNodes: n2":                        model.Standby,
		"preferredNodes: n2, failBack: true":        model.StandbyWithFailBack,
	} {
		r := ParseFile([]byte("pools: [{name: a, addresses: 10.0.0.5, " + fields + "}]"))
		if len(r.Errors) > 0 {
			t.Errorf("%s: %v", fields, r.Errors)
		} else if got := Placement(r.Pools[0], node); got != want {
			t.Errorf("%s: got %d, want %d", fields, got, want)
		}
	}
}
