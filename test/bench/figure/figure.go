// Package figure is the record of what "make bench" has measured.
package figure

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
)

// Figure is one measurement, with a value from each round.
type Figure struct {
	// Group says in which table of the docs it stands.
	Group  string    `json:"group"`
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Values []float64 `json:"values"`
	// AtMost and AtLeast are its target, if it has one.
	AtMost  *float64 `json:"atMost,omitempty"`
	AtLeast *float64 `json:"atLeast,omitempty"`
	// Machine says where it was measured.
	Machine string `json:"machine"`
}

// Median returns that of any values, of which there must be some.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// Load reads a file of Figures. A missing one has none.
func Load(path string) (figures []*Figure, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		err = json.Unmarshal(text, &figures)
	}
	return figures, err
}

// Save writes Figures to a file. Its earlier ones stay, unless they have been measured anew.
func Save(path string, fresh []*Figure) error {
	all, err := Load(path)
	if err != nil {
		return err
	}
	for _, f := range fresh {
		if i := slices.IndexFunc(all, func(old *Figure) bool { return old.Name == f.Name }); i >= 0 {
			all[i] = f
		} else {
			all = append(all, f)
		}
	}
	text, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(text, '\n'), 0o644)
}
