package config

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
)

func TestPoolSetAgreesWithComparingAllPairs(t *testing.T) {
	for seed := range uint64(500) {
		random, set := rand.New(rand.NewPCG(seed, 0)), newPoolSet()
		for range 20 {
			p := model.Pool{Name: fmt.Sprint(random.IntN(40))}
			for start := random.IntN(200); len(p.Ranges) == 0 || random.IntN(3) > 0; {
				first := byte(start + random.IntN(15))
				last := first + byte(random.IntN(15))
				p.Ranges = append(p.Ranges, []model.Range{
					{First: netip.AddrFrom4([4]byte{3: first}), Last: netip.AddrFrom4([4]byte{3: last})},
					{First: netip.AddrFrom16([16]byte{15: first}), Last: netip.AddrFrom16([16]byte{15: last})},
				}[random.IntN(2)])
			}
			clashes := slices.ContainsFunc(set.pools, func(other model.Pool) bool {
				return other.Name == p.Name || slices.ContainsFunc(p.Ranges, func(r model.Range) bool { return slices.ContainsFunc(other.Ranges, r.Overlaps) })
			})
			if err := set.add(p); (err != nil) != clashes {
				t.Fatalf("seed %d: adding %v to %v gave %v", seed, p, set.pools, err)
			}
		}
	}
}
