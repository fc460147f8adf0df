package source

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// List reads a node's sources. It is not safe for concurrent use, but for Follows.
type List struct {
	sources  []Source
	problems *problem.Board
	last     Merged
}

// NewList takes the sources in order of precedence.
func NewList(sources []Source, saved Saved, problems *problem.Board) *List {
	l := &List{sources: sources, problems: problems}
	for _, src := range sources {
		good, whole := saved.Entries[src.Name()]
		l.last.parts = append(l.last.parts, part{Source: src, good: good, whole: whole, version: saved.Versions[src.Name()]})
	}
	return l
}

// Follows reports whether a change in the cluster calls for a Read.
func (l *List) Follows(changed informers.Key) bool {
	return slices.ContainsFunc(l.sources, func(src Source) bool { return src.Follows(changed) })
}

// Read reads every source anew. cluster is nil until the API server has been read.
func (l *List) Read(cluster model.Cluster) Merged {
	next, hasPools := Merged{parts: slices.Clone(l.last.parts), AllRead: true}, false
	for i := range slices.Backward(next.parts) {
		p, reading := &next.parts[i], Reading{Pending: true}
		if cluster != nil || !p.InCluster() {
			reading = p.Read(Inputs{Cluster: cluster, Last: p.good, HasPools: hasPools})
		}
		if reading.Content != nil {
			l.problems.Set(p.Name(), p.update(*reading.Content, reading.Version)...)
		} else if reading.Err != nil {
			l.problems.Set(p.Name(), problem.New(problem.SourceUnreadable, p.Name(), "keeping its last %d VIPs: %v", len(p.good.VIPs), reading.Err))
		}
		next.AllRead, hasPools = next.AllRead && !reading.Pending, hasPools || len(p.good.Pools) > 0
	}

	var clashes []problem.Problem
	next.Config, clashes = merge(next.parts)
	l.problems.Set("clashes", clashes...)
	if !next.AllRead { // A VIP that has left one source may be in the unread one.
		next.Config, _ = config.Merge(next.Config, l.last.Config)
	}
	l.last = next
	return next
}

// part is what is known of one source.
type part struct {
	Source
	// good has the last good value of each entry.
	good model.Config
	// version is the last that was not vague. A vague one removes nothing, so good may have VIPs that it has deleted.
	version uint64
	// seen is the last that was read at all.
	seen uint64
	// whole means that good has, at some time, accounted for all of the source.
	whole bool
	// invalid are the VIPs whose entries are bad right now. vague means that a fault cannot be tied to an entry.
	invalid map[netip.Addr]bool
	vague   bool
	// faults has one of each Service that a bad entry names.
	faults map[model.Name]problem.Problem
}

func (p *part) update(content config.Result, version uint64) (problems []problem.Problem) {
	var kept []netip.Addr
	p.seen = version
	p.faults = map[model.Name]problem.Problem{}
	p.good, kept = content.Over(p.good)
	if p.vague, p.invalid = content.Vague(), map[netip.Addr]bool{}; !p.vague {
		p.whole, p.version = true, version
	}
	for _, e := range content.Errors {
		if e.VIP.IsValid() {
			p.invalid[e.VIP] = true
		}
		found := problem.New(problem.BadConfig, p.Name(), "%v", e)
		found.Vague = e.Vague()
		for _, name := range slices.Backward(e.Services) {
			found.Service = name.String()
			p.faults[name] = found
		}
		problems = append(problems, found)
	}
	for _, addr := range kept {
		problems = append(problems, problem.New(problem.BadConfig, addr, "it keeps its last good value until %s is corrected", p.Name()))
	}
	return problems
}

func (p part) editable() bool {
	_, is := p.Source.(Editable)
	return is
}

func merge(parts []part) (merged model.Config, problems []problem.Problem) {
	var winners []string
	for _, p := range parts {
		var clashes []config.Clash
		merged, clashes = config.Merge(merged, p.good)
		for _, clash := range clashes {
			problems = append(problems, problem.New(problem.ConfigClash, clash.Subject, "%s loses to %s: %v", p.Name(), strings.Join(winners, " or "), clash.Cause))
		}
		if len(p.good.VIPs)+len(p.good.Pools) > 0 {
			winners = append(winners, p.Name())
		}
	}
	return merged, problems
}
