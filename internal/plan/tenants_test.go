package plan

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
)

func TestAnAddressHasOnlySoManySourceRanges(t *testing.T) {
	v := draft{reported: map[problem.Problem]bool{}}
	v.Pooled = true
	for name, size := range map[string]struct{ ports, ranges int }{"wide": {100, 700}, "small": {2, 3}, "medium": {30, 100}, "large": {40, 100}} {
		for range size.ports {
			v.Ports = append(v.Ports, model.Port{Owner: model.Name{Name: name}, Restricted: true, Sources: make([]netip.Prefix, size.ranges)})
		}
	}
	v.bundle()
	got := map[string]string{}
	for _, p := range v.Ports {
		got[p.Owner.Name] = fmt.Sprint(len(p.Sources), p.Bundled)
	}
	if fmt.Sprint(got) != "map[large:0 false medium:100 false small:3 false wide:700 true]" || len(v.Problems) != 1 {
		t.Errorf("got %v, and %v", got, v.Problems)
	}
}
