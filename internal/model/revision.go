package model

import "slices"

// Revision says how new a node's copy of the config in the cluster is. The zero
// value is that of a node with no cluster.
type Revision struct {
	// Sources is a checksum of the sources' names. Versions compare only if it is equal.
	Sources uint32 `json:"sources"`
	// Versions has, for each source, the last one whose deletions the node has applied.
	Versions []uint64 `json:"versions"`
}

// IsZero reports whether it has no source.
func (r Revision) IsZero() bool { return len(r.Versions) == 0 }

// Equal reports whether both have the same version of each source.
func (r Revision) Equal(other Revision) bool {
	return r.Sources == other.Sources && slices.Equal(r.Versions, other.Versions)
}

// Covers reports whether r has the same sources as other, and an older version of none.
func (r Revision) Covers(other Revision) bool {
	return r.Sources == other.Sources && slices.EqualFunc(r.Versions, other.Versions, func(ours, theirs uint64) bool { return ours >= theirs })
}

// Newer reports whether r covers other, and differs from it.
func (r Revision) Newer(other Revision) bool { return r.Covers(other) && !r.Equal(other) }
