package controller

import (
	"net/netip"
	"slices"
	"strings"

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
	name   string
	object informers.Name // if it is a ConfigMap
	// good has the last good value of each entry.
	good config.Config
	// whole means that good has, at some time, accounted for all of the source.
	whole bool
	// spoiled are the VIPs whose entries are bad right now.
	spoiled map[netip.Addr]bool
}

// sources merges the file, the ConfigMap and the ledger. One that is not in use is nil.
type sources struct {
	problems                         *problem.Board
	file, configMap, ledger, derived *source
	translate                        func(config.VIP) config.VIP
	derive                           func(Cluster) config.Result
	merged                           config.Config
	// allRead means that each source has been looked at, if only to find it gone.
	allRead bool
}

func newSources(o Options, saved map[string]config.Config) sources {
	restore := func(name string) *source {
		good, whole := saved[name]
		return &source{name: name, good: good, whole: whole}
	}
	s := sources{problems: o.Problems, translate: o.Translate, derive: o.Derive}
	if o.Derive != nil {
		s.derived = restore("the Services")
	}
	if o.File != "" {
		s.file = restore("file " + o.File)
	}
	for target, name := range map[**source]informers.Name{&s.configMap: o.ConfigMap, &s.ledger: o.Ledger} {
		if name != (informers.Name{}) {
			*target = restore("ConfigMap " + name.String())
			(*target).object = name
		}
	}
	return s
}

func inUse(list ...*source) []*source {
	return slices.DeleteFunc(list, func(src *source) bool { return src == nil })
}

// configs returns the sources that users write.
func (s *sources) configs() []*source { return inUse(s.file, s.configMap) }

// all is in order of precedence: an address in use stays with its Service.
func (s *sources) all() []*source { return inUse(s.ledger, s.file, s.configMap, s.derived) }

// read parses the sources anew. file is nil until it has been looked at.
func (s *sources) read(cluster *view, file *fileContent) {
	if s.file != nil {
		if file != nil && file.err != nil {
			s.unreadable(s.file, file.err.Error()+"; restore it, or empty it to remove its VIPs")
		} else if file != nil {
			s.update(s.file, config.ParseFile(file.data))
		}
	}
	if s.configMap != nil {
		if data, found := cluster.ConfigMap(s.configMap.object); found {
			parsed := config.ParseConfigMap(data)
			s.translateAll(parsed.VIPs)
			s.update(s.configMap, parsed)
		} else if !cluster.stale {
			s.unreadable(s.configMap, "it does not exist; create it, empty if its VIPs are to go")
		}
	}
	if s.ledger != nil {
		s.readLedger(cluster)
	}
	if s.derived != nil && !cluster.stale {
		s.update(s.derived, s.derive(cluster))
	}
	s.allRead = !cluster.stale && (s.file == nil || file != nil)

	var (
		merged   config.Config
		problems []problem.Problem
		winners  []string
	)
	for _, src := range s.all() {
		var clashes []config.Clash
		merged, clashes = config.Merge(merged, src.good)
		for _, clash := range clashes {
			problems = append(problems, problem.New(problem.ConfigClash, clash.Subject, "%s loses to %s: %v", src.name, strings.Join(winners, " or "), clash.Cause))
		}
		if len(src.good.VIPs)+len(src.good.Pools) > 0 {
			winners = append(winners, src.name)
		}
	}
	if !s.allRead { // A VIP that has left one source may be in the unread one.
		merged, _ = config.Merge(merged, s.merged)
	}
	s.merged = merged
	s.problems.Set("clashes", problems...)
}

func (s *sources) translateAll(vips []config.VIP) {
	for i, vip := range vips {
		if vip.Short && s.translate != nil {
			vips[i] = s.translate(vip)
		}
	}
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
