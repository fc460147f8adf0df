package source

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/lbctl/lbctl/internal/config"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/informers"
)

// stub is a source in the cluster whose ConfigMap a test sets.
type stub struct {
	name    string
	data    map[string]string
	version uint64
}

func (s *stub) Name() string                                { return s.name }
func (*stub) InCluster() bool                               { return true }
func (*stub) Follows(informers.Key) bool                    { return false }
func (*stub) Interpret(content config.Result) config.Result { return content }

func (s *stub) Read(Inputs) Reading {
	if s.data == nil {
		return Reading{Err: errors.New("it is gone")}
	}
	return Reading{Content: new(config.ParseConfigMap(s.data)), Version: s.version}
}

type anyCluster struct{ model.Cluster }

func describe(m Merged) string {
	var vips []string
	for _, vip := range m.VIPs {
		vips = append(vips, fmt.Sprint(vip.Address, vip.Services, m.Origins()[vip.Address].Name()))
	}
	return fmt.Sprintf("%v invalid=%v versions=%v vague=%t", vips, m.Invalid(), m.Revision().Versions, m.Vague())
}

func TestAListKeepsWhatItLastKnew(t *testing.T) {
	board := problem.NewBoard(slog.New(slog.DiscardHandler))
	first := &stub{"first", map[string]string{"192.0.2.1": "a"}, 3}
	second := &stub{"second", map[string]string{"192.0.2.1": "b", "192.0.2.2": "b"}, 4}
	list := NewList([]Source{first, second}, Saved{}, board)
	const vips = "[192.0.2.1 [default/a]first 192.0.2.2 [default/b]second]"
	expect := func(m Merged, want string, codes ...problem.Code) {
		t.Helper()
		var got []problem.Code
		for _, p := range board.List() {
			got = append(got, p.Code)
		}
		if describe(m) != vips+want || !slices.Equal(got, codes) {
			t.Errorf("got %s with %v, want%s with %v", describe(m), got, want, codes)
		}
	}
	expect(list.Read(anyCluster{}), " invalid=[] versions=[3 4] vague=false", problem.ConfigClash)

	first.data, second.data, second.version = nil, map[string]string{"192.0.2.2": "Not valid"}, 9
	last := list.Read(anyCluster{})
	expect(last, " invalid=[192.0.2.2] versions=[3 9] vague=false", problem.BadConfig, problem.SourceUnreadable, problem.BadConfig)

	second.data, second.version = map[string]string{"192.0.2.l": "b"}, 10
	expect(list.Read(anyCluster{}), " invalid=[] versions=[3 9] vague=true", problem.BadConfig, problem.SourceUnreadable, problem.BadConfig)

	board = problem.NewBoard(slog.New(slog.DiscardHandler))
	restarted := NewList([]Source{first, second}, last.Saved(), board).Read(nil)
	if expect(restarted, " invalid=[] versions=[3 9] vague=true"); restarted.AllRead {
		t.Error("the sources count as read with no API server")
	}
}
