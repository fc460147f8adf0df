package vrrp

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// job is a key of the loop that does the slow work.
type job int

const (
	readLinks job = iota
	loadConfig
)

const (
	screenEvery = 2 * time.Second
	// reloadPause lets changes gather. keepalived sends no advert while it reloads.
	reloadPause = 100 * time.Millisecond
)

func (a *Announcer) work(ctx context.Context, jobs []job) (failed []job) {
	var err error
	if slices.Contains(jobs, readLinks) {
		var links []model.Link
		if links, err = a.Host.Links(); err == nil {
			a.update(func(in *policy.Inputs) { in.Links = links })
		}
	}
	if err = errors.Join(err, a.load(ctx)); ctx.Err() == nil {
		a.Problems.Report("keepalived", problem.ApplyFailed, "keepalived", err)
	}
	if err != nil {
		return jobs
	}
	return nil
}

// load gives keepalived the latest Config.
func (a *Announcer) load(ctx context.Context) error {
	a.mu.Lock()
	config, loaded, crash := a.last.Config, a.in.Loaded, a.crash
	a.mu.Unlock()
	if config == nil {
		return nil
	}
	if len(config.Problems) > 0 { // The cure may be a /32 address, which WatchLinks does not report.
		a.loader.AddAfter(readLinks, time.Second)
	}
	for _, link := range config.Links() {
		if err := a.Adverts.Join(link); err != nil {
			a.Logger.Debug("a link vanished", "error", err) // the next Config reports it
		}
	}

	a.screen(config.Groups)
	// Until keepalived confirms, it may hold addresses of either config.
	a.leases.add(config.Groups)
	changed, err := a.daemon.Apply(ctx, instances(config.Groups))
	if err != nil {
		return err
	}
	a.leases.set(config.Groups)
	a.announceNewMACs(loaded, config)
	if changed {
		a.Metrics.KeepalivedLoads.Inc()
		a.Logger.Info("keepalived has a new config", "groups", len(config.Groups))
		defer time.Sleep(reloadPause)
	}

	var news bool
	a.update(func(in *policy.Inputs) {
		before := len(a.carried)
		maps.DeleteFunc(a.carried, func(_ netip.Addr, serial uint64) bool { return serial < config.Serial })
		news = len(a.carried) < before || in.Loaded == nil || !maps.Equal(in.Loaded.Cleared, config.Cleared)
		if in.Loaded = config; errors.Is(a.crash, crash) { // or else it has ended again meanwhile
			a.crash = nil
		}
	})
	if news {
		a.OnChange()
	}
	return nil
}

// screen comes before keepalived runs the groups, and now and then afterwards, in case the rules have been flushed.
func (a *Announcer) screen(groups []policy.Group) {
	if a.Screen == nil {
		return
	}
	elections := make([]firewall.Election, len(groups))
	for i, g := range groups {
		elections[i] = firewall.Election{LinkIndex: g.LinkIndex, VRID: g.ID.VRID, Anchor: g.Anchor}
	}
	a.Problems.Report("screen", problem.ApplyFailed, "nftables", a.Screen.Ensure(elections))
	a.loader.AddAfter(loadConfig, screenEvery)
}

// announceNewMACs tells the LAN of the held VIPs whose link has another MAC address. keepalived would do so within 30 s.
func (a *Announcer) announceNewMACs(last, next *policy.Config) {
	states := a.states()
	for _, g := range next.Groups {
		if last != nil && states[g.ID] == model.Master && slices.ContainsFunc(last.Groups, func(was policy.Group) bool { return was.ID == g.ID && was.MAC != g.MAC }) {
			if err := a.Host.Announce(g.ID.Interface, g.Addresses); err != nil {
				a.Logger.Warn("cannot announce a new MAC address", "link", g.ID.Interface, "error", err)
			}
		}
	}
}

// inotifyFailed is told whenever keepalived needs a reload to hear of a change.
func (a *Announcer) inotifyFailed() {
	a.Problems.Set("inotify", problem.New(problem.InotifyExhausted, a.Node,
		"keepalived cannot watch its files, so each handover takes a reload; raise fs.inotify.max_user_instances and max_user_watches, then restart lbctl"))
	a.loader.Add(loadConfig)
}

func instances(groups []policy.Group) []keepalived.Instance {
	list := make([]keepalived.Instance, len(groups))
	for i, g := range groups {
		list[i] = keepalived.Instance{ID: keepalived.ID(g.ID), LinkIndex: g.LinkIndex, Priority: g.Priority, Interval: g.Interval, Anchor: g.Anchor, Addresses: g.Addresses, Source: g.Source, Peers: g.Peers}
	}
	return list
}

func (a *Announcer) states() map[policy.GroupID]model.VRRPState {
	states := map[policy.GroupID]model.VRRPState{}
	for id, state := range a.daemon.States() {
		states[policy.GroupID(id)] = model.VRRPState(state)
	}
	return states
}

func (a *Announcer) statesChanged() {
	a.update(func(in *policy.Inputs) {
		states := a.states()
		for id, state := range states {
			if in.States[id] != state {
				a.Logger.Info("VRRP state", "interface", id.Interface, "vrid", id.VRID, "state", state)
				a.Metrics.Transitions.WithLabelValues(string(state)).Inc()
				if a.OnState != nil {
					a.OnState(state, policy.Priority(a.Node, id.VRID))
				}
			}
		}
		in.States = states
	})
	a.leases.wake.Raise()
}

func (a *Announcer) keepalivedEnded(cause error) {
	a.leases.sweep()
	if cause == nil {
		return
	}
	a.Logger.Error("restarting keepalived", "cause", cause)
	a.Metrics.KeepalivedCrashes.Inc()
	a.mu.Lock()
	a.crash = cause
	a.mu.Unlock()
	a.loader.Add(loadConfig)
}
