package controller

import (
	"net/netip"
	"slices"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

type fileContent struct {
	data []byte
	err  error
}

// source is one place that config comes from.
type source struct {
	name string
	// good has the last good value of each entry.
	good config.Config
	// whole means that good has, at some time, accounted for all of the source.
	whole bool
	// spoiled are the VIPs whose entries are bad right now.
	spoiled map[netip.Addr]bool
}

// sources merges the file and the ConfigMap. One that is not in use is nil.
type sources struct {
	problems        *problem.Board
	file, configMap *source
	merged          config.Config
	// allRead means that each source has been looked at, if only to find it gone.
	allRead bool
}

func newSources(o Options, saved map[string]config.Config) sources {
	restore := func(name string) *source {
		good, whole := saved[name]
		return &source{name: name, good: good, whole: whole}
	}
	s := sources{problems: o.Problems}
	if o.File != "" {
		s.file = restore("file " + o.File)
	}
	if o.ConfigMap != (informers.Name{}) {
		s.configMap = restore("ConfigMap " + o.ConfigMap.String())
	}
	return s
}

func (s *sources) all() (list []*source) {
	for _, src := range []*source{s.file, s.configMap} {
		if src != nil {
			list = append(list, src)
		}
	}
	return list
}

// read parses the sources anew. file is nil until it has been looked at.
func (s *sources) read(cluster *view, file *fileContent) {
	var fromFile, fromConfigMap config.Config
	if s.file != nil {
		if file != nil && file.err != nil {
			s.unreadable(s.file, file.err.Error()+"; restore it, or empty it to remove its VIPs")
		} else if file != nil {
			s.update(s.file, config.ParseFile(file.data))
		}
		fromFile = s.file.good
	}
	if s.configMap != nil {
		if data, found := cluster.ConfigMap(); found {
			s.update(s.configMap, config.ParseConfigMap(data))
		} else if !cluster.stale {
			s.unreadable(s.configMap, "it does not exist; create it, empty if its VIPs are to go")
		}
		fromConfigMap = s.configMap.good
	}
	s.allRead = !cluster.stale && (s.file == nil || file != nil)

	merged, clashes := config.Merge(fromFile, fromConfigMap)
	if !s.allRead { // A VIP that has left one source may be in the unread one.
		merged, _ = config.Merge(merged, s.merged)
	}
	s.merged = merged
	var problems []problem.Problem
	for _, addr := range clashes {
		problems = append(problems, problem.New(problem.ConfigClash, addr, "listed in %s, which wins, and in %s; remove one of the two", s.file.name, s.configMap.name))
	}
	s.problems.Set("clashes", problems...)
}

func (s *sources) update(src *source, parsed config.Result) {
	var (
		problems []problem.Problem
		kept     []netip.Addr
	)
	src.good, kept = parsed.Over(src.good)
	src.whole, src.spoiled = src.whole || !parsed.Vague(), map[netip.Addr]bool{}
	for _, e := range parsed.Errors {
		src.spoiled[e.VIP] = true
		problems = append(problems, problem.New(problem.BadConfig, src.name, "%v", e))
	}
	for _, addr := range kept {
		problems = append(problems, problem.New(problem.BadConfig, addr, "it keeps its last good value until %s is corrected", src.name))
	}
	s.problems.Set(src.name, problems...)
}

func (s *sources) unreadable(src *source, why string) {
	s.problems.Set(src.name, problem.New(problem.SourceUnreadable, src.name, "keeping its last %d VIPs: %s", len(src.good.VIPs), why))
}

// troubled reports whether this node may lack an entry that its neighbours
// still have a last good value of.
func (s *sources) troubled() bool {
	return slices.ContainsFunc(s.all(), func(src *source) bool { return !src.whole || len(src.spoiled) > 0 })
}

// mayList reports whether a VIP that is in no good entry could still be in a
// bad one, or in a source that has never been read whole.
func (s *sources) mayList(addr netip.Addr) bool {
	for _, src := range s.all() {
		if !src.whole || src.spoiled[addr] {
			return true
		}
	}
	return false
}
