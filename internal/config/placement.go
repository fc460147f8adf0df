package config

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/model"
)

// Placement returns what a pool says of a node.
func Placement(p model.Pool, node model.Node) model.Placement {
	switch {
	case !p.Nodes.Empty() && !picks(p.Nodes, node):
		return model.Barred
	case p.PreferredNodes.Empty():
		return model.Unplaced
	case picks(p.PreferredNodes, node):
		return model.Preferred
	case p.FailBack:
		return model.StandbyWithFailBack
	}
	return model.Standby
}

func picks(set model.NodeSet, node model.Node) bool {
	return slices.Contains(set.Names, node.Name) || slices.ContainsFunc(set.Selectors, func(text string) bool {
		selector, err := labels.Parse(text)
		return err == nil && selector.Matches(labels.Set(node.Labels))
	})
}
