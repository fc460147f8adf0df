package config

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The limits on a source as it is written. MaxBytes is also the most that a ConfigMap holds.
const (
	MaxBytes = 1 << 20
	maxDepth = 32
	// maxTags counts %TAG directives, each of which the YAML library compares with all the others.
	maxTags = 100
)

// expansion is the size of YAML with every alias expanded.
type expansion struct{ values, bytes int }

var (
	sourceLimits = expansion{values: 500_000, bytes: 16 << 20}
	// annotationLimits are far lower, since each of thousands of Services may have one.
	annotationLimits = expansion{values: 1_000, bytes: 1 << 20}
)

var tooLarge = Error{Message: "larger than the limit of 1 MiB; split the config or shorten it"}

func tooDeep(line int) *Error {
	return &Error{Line: line, Message: fmt.Sprintf("nested deeper than the limit of %d levels; look for stray brackets", maxDepth)}
}

// budget bounds the work on one input. All the ConfigMaps in a manifest share one.
type budget struct {
	limit, spent expansion
	// written counts the bytes of ConfigMap data.
	written int
}

func newBudget(limit expansion) *budget { return &budget{limit: limit} }

func (b *budget) exhausted() bool {
	return b.written > MaxBytes || b.spent.values > b.limit.values || b.spent.bytes > b.limit.bytes
}

// spend enforces the limits, so that later walks need not fear alias bombs or cycles.
func (b *budget) spend(n *yaml.Node, depth int) *Error {
	b.spent.values++
	b.spent.bytes += len(resolve(n).Value)
	switch {
	case depth > maxDepth:
		return tooDeep(n.Line)
	case b.spent.values > b.limit.values:
		return &Error{Line: n.Line, Message: fmt.Sprintf("more than the limit of %d values once aliases are expanded; use fewer aliases", b.limit.values)}
	case b.spent.bytes > b.limit.bytes:
		return &Error{Line: n.Line, Message: fmt.Sprintf("more than the limit of %d MiB once aliases are expanded; use fewer aliases, or shorten what they stand for", b.limit.bytes>>20)}
	}
	for _, child := range resolve(n).Content {
		if err := b.spend(child, depth+1); err != nil {
			if n.Kind == yaml.AliasNode { // The place to correct is the use, not the anchor.
				err.Line = n.Line
			}
			return err
		}
	}
	return nil
}
