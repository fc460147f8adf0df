// Package preview says what a new config would change on a node.
package preview

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
)

// Preview is what a new config would change on a node.
type Preview struct {
	// Source is the one that the config would replace.
	Source  string   `json:"source"`
	Summary []Effect `json:"summary,omitempty"`
	Changes []Change `json:"changes"`
	// Problems are those that it would add.
	Problems []problem.Problem `json:"problems,omitempty"`
}

// Change is a unified diff of one driver's state.
type Change struct {
	In   string `json:"in"`
	Diff string `json:"diff"`
}

// State is what the drivers make of one config, as text.
type State struct {
	Keepalived, BIRD, IPVS, IPTables string
	HAProxy                          []byte
	// Config gives the pools and the peers. What follows from those is decided later.
	Config   model.Config
	VIPs     []model.VIP
	Problems []problem.Problem
}

// Compare returns the differences between two States. r is how the VIPs stand.
func Compare(source string, now, then State, r status.Report) Preview {
	p := Preview{source, summarize(now, then, r), []Change{}, slices.DeleteFunc(slices.Clone(then.Problems), func(p problem.Problem) bool { return slices.Contains(now.Problems, p) })}
	compare := func(driver, before, after string) {
		diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // it writes to memory
			A: slices.Collect(strings.Lines(before)), B: slices.Collect(strings.Lines(after)), FromFile: driver + " now", ToFile: driver + " then", Context: 2,
		})
		if diff != "" {
			p.Changes = append(p.Changes, Change{driver, diff})
		}
	}
	compare("keepalived", now.Keepalived, then.Keepalived)
	compare("BIRD", now.BIRD, then.BIRD)
	compare("IPVS", now.IPVS, then.IPVS)
	compare("iptables", now.IPTables, then.IPTables)
	compare("HAProxy", string(now.HAProxy), string(then.HAProxy))
	compare("pools", lines(now.Config.Pools), lines(then.Config.Pools))
	compare("neighbours", lines(now.Config.Neighbours), lines(then.Config.Neighbours))
	return p
}

func lines[T any](list []T) string {
	var text strings.Builder
	for _, item := range list {
		fmt.Fprintf(&text, "%+v\n", item)
	}
	return text.String()
}
