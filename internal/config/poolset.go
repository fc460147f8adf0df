package config

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/btree"

	"github.com/lbctl/lbctl/internal/model"
)

// poolSet is pools that share no name and no address.
type poolSet struct {
	pools []model.Pool
	names map[string]bool
	// ranges are in order of their first address. None lies inside another, so that is also the order of their last.
	ranges *btree.BTreeG[poolRange]
}

type poolRange struct {
	model.Range
	pool string
}

func newPoolSet() *poolSet {
	const degree = 8
	return &poolSet{names: map[string]bool{}, ranges: btree.NewG(degree, func(a, b poolRange) bool { return a.First.Less(b.First) })}
}

// add appends a pool, unless it clashes with one of the others. Its own ranges may overlap.
func (s *poolSet) add(p model.Pool) error {
	if s.names[p.Name] {
		return fmt.Errorf("there is already a pool %q; rename one, or join their addresses", p.Name)
	}
	for _, r := range p.Ranges {
		if other, found := s.overlapping(r); found {
			return fmt.Errorf("%s overlaps %s of pool %q; give each address to one pool", r, other.Range, other.pool)
		}
	}
	var covered netip.Addr
	for _, r := range slices.SortedFunc(slices.Values(p.Ranges), func(a, b model.Range) int { return a.First.Compare(b.First) }) {
		if covered.Less(r.Last) {
			covered = r.Last
			s.ranges.ReplaceOrInsert(poolRange{r, p.Name})
		}
	}
	s.pools, s.names[p.Name] = append(s.pools, p), true
	return nil
}

// overlapping looks at the last range that starts before r ends. If that one misses r, all do.
func (s *poolSet) overlapping(r model.Range) (other poolRange, found bool) {
	s.ranges.DescendLessOrEqual(poolRange{Range: model.Range{First: r.Last}}, func(nearest poolRange) bool {
		other, found = nearest, nearest.Overlaps(r)
		return false
	})
	return other, found
}
