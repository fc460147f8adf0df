// Package source merges the places that config comes from, and keeps the last good value
// of each entry. The packages below it are those places.
package source

import (
	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

// Source is one place that config comes from.
type Source interface {
	// Name is shown to users. It is also the key of the source's entries in the state
	// directory, so it must never change.
	Name() string
	// InCluster reports whether it is read from the API server, and so is the same for all nodes.
	InCluster() bool
	// Follows reports whether it must be read again after a change in the cluster. It is
	// called from other goroutines than Read.
	Follows(informers.Key) bool
	// Read returns all of the source's content.
	Read(Inputs) Reading
}

// Editable is a Source that users write, rather than one that lbctl derives.
type Editable interface {
	Source
	// Interpret returns what the source would give if its text parsed as content.
	Interpret(content config.Result) config.Result
}

// Inputs is what a Source may read from.
type Inputs struct {
	// Cluster is nil unless the source is InCluster.
	Cluster model.Cluster
	// Last has the source's last good entries.
	Last model.Config
	// HasPools means that a source of lower precedence has a pool.
	HasPools bool
}

// Reading is the outcome of a Read.
type Reading struct {
	// Content is nil if there is none to be had. The last good entries then stay.
	Content *config.Result
	// Version rises with each change of a source that is InCluster.
	Version uint64
	// Pending means that the source has not been looked at yet.
	Pending bool
	// Err says why there is no Content, and the cure.
	Err error
}

// Saved is what a List carries over a restart, by the name of each source.
type Saved struct {
	Entries  map[string]model.Config `json:"sources,omitempty"`
	Versions map[string]uint64       `json:"versions,omitempty"`
}
