package ipam

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/pkg/informers"
)

var seeds = flag.Uint64("seeds", 300, "how many seeds the property test tries")

// server is an API server that checks every write, and lets others act between
// any two of a passer's requests.
type server struct {
	*testing.T
	random *rand.Rand

	mu       sync.Mutex
	clock    int
	services map[model.Name]informers.Record
	history  [][]informers.Record // what a stale cache may show
	current  Ledger
	version  string
	// settled has the grants that must not change: no user has touched their
	// Services since before they were made.
	settled Ledger
	between func() error
}

func (s *server) tick() string {
	s.clock++
	return fmt.Sprint(s.clock)
}

func (s *server) list() []informers.Record {
	return slices.SortedFunc(maps.Values(s.services), func(a, b informers.Record) int { return a.Name.Compare(b.Name) })
}

func (s *server) put(r informers.Record) {
	r.ResourceVersion = s.tick()
	s.services[r.Name] = r
	s.history = append(s.history, s.list())
}

func (s *server) ledger(context.Context) (Ledger, string, error) {
	err := s.between()
	return s.current, s.version, err
}

func (s *server) Records(_ context.Context, only model.Name) ([]informers.Record, error) {
	err := s.between()
	return slices.DeleteFunc(s.list(), func(r informers.Record) bool { return only.Name != "" && r.Name != only }), err
}

func (*server) namespaces(context.Context) (map[string]labels.Set, error) { return nil, nil }

func (s *server) swap(_ context.Context, next Ledger, version string) error {
	if err := s.between(); err != nil || version != s.version {
		return errors.New("conflict")
	}
	users, vrids := map[netip.Addr]Grant{}, map[uint8]Grant{}
	for _, g := range next {
		for _, addr := range g.Addresses() {
			if other, taken := users[addr]; taken && (g.Share == "" || g.Share != other.Share) || addr.String() == "10.0.0.3" || addr.String() == "10.0.0.5" {
				s.Fatalf("%s was given out wrongly: %v", addr, next)
			}
			users[addr] = g
		}
		if other, taken := vrids[g.VRID]; taken && g.VRID != 0 && !slices.Equal(other.Addresses(), g.Addresses()) {
			s.Fatalf("VRID %d was given out twice: %v", g.VRID, next)
		}
		vrids[g.VRID] = g
	}
	for name, g := range s.settled {
		if now := next[name]; !slices.Equal(now.Addresses(), g.Addresses()) || g.VRID != 0 && now.VRID != g.VRID {
			s.Fatalf("%s was renumbered from %v to %v", name, g, now)
		}
	}
	s.current, s.version = next, s.tick()
	return nil
}

func (s *server) publish(_ context.Context, u update) error {
	s.mu.Lock() // a pass writes statuses side by side
	defer s.mu.Unlock()
	r, exists := s.services[u.Name]
	if exists && r.ResourceVersion != u.ResourceVersion {
		return errors.New("conflict")
	} else if exists {
		r.Ingress, r.Captured, r.Conditions = u.addresses, u.delegated, u.conditions
		r.ResourceVersion += "+" // not from the clock, to be the same in any order
		s.services[r.Name] = r
	}
	return nil
}

// edit creates, changes or deletes a Service.
func (s *server) edit() {
	options := []string{"", "", "local", "share=k", "share=k port=81", "addresses=10.0.0.2", "pool=b", "class=other",
		"share=l local", "share=l port=81 local", "addresses=10.0.0.1", "metallb.io/loadBalancerIPs=10.0.0.4", "kube-vip.io/ignore=true"}
	r := service(s.random.IntN(8), options[s.random.IntN(len(options))])
	old, exists := s.services[r.Name]
	delete(s.settled, r.Name)
	switch r.UID = s.tick(); {
	case exists && s.random.IntN(2) == 0:
		delete(s.services, r.Name)
		s.history = append(s.history, s.list())
		return
	case exists:
		r.UID, r.Ingress, r.Conditions = old.UID, old.Ingress, old.Conditions
	}
	s.put(r)
}

func TestNoAddressIsRenumberedOrGivenTwice(t *testing.T) {
	pools := []string{lan, lan + ", {name: b, addresses: 10.0.0.9-10.0.0.10}", "{name: other, addresses: 10.0.0.0/28}", ""}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := &server{T: t, random: random, services: map[model.Name]informers.Record{}, history: [][]informers.Record{nil}, settled: Ledger{}}
			pass := func(cached []informers.Record, pools string) error { // by an agent that has just started
				_, err := newPasser(s, newLeaser(nil, nil)).pass(t.Context(), cached, Input{
					Policy: policy(t, pools),
					Probe: func([]Held) map[netip.Addr]string {
						return map[netip.Addr]string{netip.MustParseAddr("10.0.0.5"): "mac"}
					},
				}, nil)
				return err
			}
			stalePass := func() { _ = pass(s.history[random.IntN(len(s.history))], pools[random.IntN(len(pools))]) }

			for range 6 {
				depth := 0
				s.between = func() error {
					switch draw := random.IntN(8); {
					case draw == 0:
						return errors.New("injected")
					case draw == 1:
						s.edit()
					case draw == 2 && depth == 0: // a second leader
						depth++
						stalePass()
						depth--
					}
					return nil
				}
				for range 8 {
					s.edit()
					stalePass()
				}

				s.between = func() error { return nil }
				if err := pass(s.list(), pools[1]); err != nil {
					t.Fatal(err)
				}
				for name, r := range s.services {
					if !slices.Equal(r.Ingress, s.current[name].Addresses()) && len(r.Conditions) > 0 {
						t.Fatalf("%s shows %v and has %v", name, r.Ingress, s.current[name])
					}
				}
				s.settled = maps.Clone(s.current)
				maps.DeleteFunc(s.settled, func(name model.Name, g Grant) bool { // It has no address, or still asks for another.
					c, _ := conditionOf(s.services[name], allocatedCondition)
					return len(g.Held) == 0 || c.Reason == addressUnavailable || c.Reason == poolExhausted || c.Reason == noPool
				})
				if random.IntN(2) == 0 { // The ledger is lost.
					s.current, s.version = nil, ""
					stalePass()
				}
			}
		})
	}
}

func TestARunOfUsedAddressesHoldsUpNoOneElse(t *testing.T) {
	s := &server{T: t, services: map[model.Name]informers.Record{}, between: func() error { return nil }}
	for n, options := range []string{"", "pool=crowded", "pool=full"} {
		s.put(service(n, options))
	}
	in := Input{Policy: policy(t, lan+", {name: crowded, addresses: 10.1.0.0/24}, {name: full, addresses: 10.2.0.0/16}")}
	in.Probe = func(asked []Held) map[netip.Addr]string {
		macs := map[netip.Addr]string{}
		for _, h := range asked {
			if bytes := h.Address.As4(); bytes[1] == 1 && bytes[3] < 200 || bytes[1] == 2 {
				macs[h.Address] = "mac"
			}
		}
		return macs
	}
	waiting, err := newPasser(s, newLeaser(nil, nil)).pass(t.Context(), s.list(), in, nil)
	if got := fmt.Sprintf("%v %v %v %v %v", s.list()[0].Ingress, s.list()[1].Ingress, s.list()[2].Conditions[0].Reason, waiting, err); got != "[10.0.0.1] [10.1.0.200] PoolExhausted true <nil>" {
		t.Errorf("got %s", got)
	}
}
