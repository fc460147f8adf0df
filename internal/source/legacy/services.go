package legacy

import (
	"sync/atomic"

	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/pkg/informers"
)

// derived is the source that makes its config from all the Services.
type derived struct {
	ServiceLB
	// contested means that Services clash, so the outcome may depend on their endpoints.
	contested atomic.Bool
}

// Source returns the source that does what Translate does, for as long as it runs.
func (s ServiceLB) Source() source.Source { return &derived{ServiceLB: s} }

func (*derived) Name() string    { return "the Services" }
func (*derived) InCluster() bool { return true }

func (d *derived) Follows(changed informers.Key) bool {
	return changed.Kind == informers.KindService || changed.Kind == informers.KindEndpoints && d.contested.Load()
}

func (d *derived) Read(in source.Inputs) source.Reading {
	content := d.Translate(in.Cluster)
	d.contested.Store(len(content.Errors) > 0)
	return source.Reading{Content: &content}
}
