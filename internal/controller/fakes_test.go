package controller

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	forwardipvs "github.com/lbctl/lbctl/internal/forward/ipvs"
	"github.com/lbctl/lbctl/internal/ipam"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/metrics"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/source"
	"github.com/lbctl/lbctl/internal/source/file"
	"github.com/lbctl/lbctl/internal/source/kube"
	"github.com/lbctl/lbctl/internal/state"
	"github.com/lbctl/lbctl/pkg/informers"
	"github.com/lbctl/lbctl/pkg/ipvs"
	"github.com/lbctl/lbctl/pkg/ipvs/ipvstest"
)

var configMap = model.Name{Namespace: "lbctl-system", Name: "lbctl"}

// rig is a node with a fake kernel, cluster and announcer, on a fake clock.
type rig struct {
	*testing.T
	dir string

	mu        sync.Mutex // guards the fakes
	kernel    ipvstest.Kernel
	members   map[firewall.Member]bool
	relayed   map[string]bool
	proxy     forwardipvs.Proxy
	setWrites int
	failing   func() bool
	cluster   savedCluster
	configMap map[string]string
	input     model.Announcement
	inUse     netip.Addr // by another machine

	file       *file.Source
	controller *Controller
	stop       func()
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{T: t, dir: t.TempDir(), members: map[firewall.Member]bool{}, relayed: map[string]bool{}, failing: func() bool { return false }, configMap: map[string]string{}}
	r.cluster = savedCluster{ID: "id", NodeList: []model.Node{{Name: "self", Selected: true}}, Services: map[string]savedService{}}
	r.kernel.Fail = r.call
	t.Cleanup(func() { r.stop() })
	return r
}

// call starts each call to the fake kernel.
func (r *rig) call() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failing() {
		return errors.New("injected")
	}
	return nil
}

// edit changes the fakes while the controller is at rest.
func (r *rig) edit(change func()) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// settle lets every retry and drift check run.
func (r *rig) settle() {
	r.edit(func() {}) // orders the test's reads before the controller's writes
	time.Sleep(20*time.Second + time.Microsecond)
	r.edit(func() {})
}

// start starts an agent that has not heard from the API server yet.
func (r *rig) start(path string) {
	r.Helper()
	logger := slog.New(slog.DiscardHandler)
	board := problem.NewBoard(logger)
	options := forwardipvs.Options{
		Table: ipvs.NewTable(&r.kernel, time.Minute), Sets: r, Prepare: func(firewall.Family) error { return r.call() },
		Record: state.File[forwardipvs.Record](filepath.Join(r.dir, "owned.json")), OnRecord: func(error) {},
		Proxy: r.proxy, Relay: r.relay, ForgetRelayed: r.call, FirstMark: firewall.TierMarks,
	}
	forwarder, err := forwardipvs.New(options)
	for err != nil { // as the kubelet restarts a container
		forwarder, err = forwardipvs.New(options)
	}
	sources := []source.Source{kube.Ledger(model.Name{Name: "ledger"}, ipam.DecodeConfig), kube.ConfigMap(configMap, nil)}
	if path != "" {
		r.file = &file.Source{Path: path}
		sources = slices.Insert(sources, 1, source.Source(r.file))
	}
	r.controller = New(Options{
		Node: "self", Clustered: true, Sources: sources,
		Identity: func(id string) string { return id }, LastGood: state.File[LastGood](filepath.Join(r.dir, "last-good.json")),
		Allocator: idleAllocator{}, OnFlush: func() bool { return false },
		Forwarder: forwarder, Links: func() ([]model.Link, error) { return nil, r.call() }, Logger: logger, Problems: board, Metrics: metrics.New(board),
	})
	r.edit(func() { r.input = model.Announcement{} })
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.controller.Run(ctx, r) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
}

func (r *rig) connect() { r.controller.SetCluster("id", r) }

func (r *rig) configure(change func(data map[string]string)) {
	r.edit(func() { change(r.configMap) })
	r.controller.Notify(informers.Key{Kind: informers.KindConfigMap, Name: configMap})
}

func (r *rig) held() (vips []string) {
	for _, c := range r.input.VIPs {
		if c.Forwarding == model.Forwards {
			vips = append(vips, c.Address.String())
		}
	}
	return vips
}

type idleAllocator struct{}

func (idleAllocator) Set(*ipam.Input) {}
func (idleAllocator) Changed()        {}

// The rest implements Cluster, Announcer and forwardipvs.Sets.

func locked[T any](r *rig, read func() T) T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return read()
}

func (r *rig) Service(name model.Name) (model.Service, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cluster.Service(name)
}

func (r *rig) Slices(name model.Name) []model.Slice {
	return locked(r, func() []model.Slice { return r.cluster.Slices(name) })
}

func (r *rig) Nodes() []model.Node { return r.cluster.NodeList }

func (r *rig) ServiceNames() []model.Name { return nil }

func (r *rig) Records() []informers.Record { return nil }

func (r *rig) VersionedConfigMap(name model.Name) (model.ConfigMap, bool) {
	if name != configMap {
		return model.ConfigMap{}, false
	}
	data := locked(r, func() map[string]string { return maps.Clone(r.configMap) })
	return model.ConfigMap{Data: data}, data != nil
}

func (r *rig) Set(in model.Announcement) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range in.VIPs {
		if c.Forwarding == model.Forwards && !slices.Contains(r.held(), c.Address.String()) && !r.members[firewall.AddressIn(firewall.VIPs, c.Address)] {
			r.Errorf("%s was offered before it was recorded", c.Address)
		}
	}
	r.input = in
}

func (r *rig) Cleared(addr netip.Addr) []string {
	return locked(r, func() []string { return map[bool][]string{true: {"eth0"}}[addr != r.inUse] })
}

func (r *rig) relay(addr netip.Addr, on bool) error {
	err := r.call()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.relayed[addr.String()] = on
	}
	return err
}

func (r *rig) Carries(addr netip.Addr) bool {
	return locked(r, func() bool { return slices.Contains(r.held(), addr.String()) })
}

func (r *rig) Load() ([]firewall.Member, error) {
	return locked(r, func() []firewall.Member { return slices.Collect(maps.Keys(r.members)) }), r.call()
}

func (r *rig) Add(m firewall.Member) error    { return r.write(func() { r.members[m] = true }) }
func (r *rig) Remove(m firewall.Member) error { return r.write(func() { delete(r.members, m) }) }

func (r *rig) write(change func()) error {
	err := r.call()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.setWrites++; err == nil {
		change()
	}
	return err
}

func (*rig) LosesPackets() bool { return false }
