package vrrp

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/linux/lan"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/keepalived"
)

// A step takes time in proportion to the peers, and each of them may call for one. So with many, their news is taken in batches.
const pausePerTwentyPeers = time.Millisecond

// decide is the loop that calls policy.Step.
func (a *Announcer) decide(ctx context.Context) {
	ticker := time.NewTicker(model.HeartbeatTick)
	defer ticker.Stop()
	var (
		state  policy.State
		pings  pings
		probes sync.WaitGroup
	)
	defer probes.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-a.wake:
		}
		api := a.APIContact()
		a.mu.Lock()
		in := a.in
		a.in.Probed, a.in.Listened = nil, nil
		a.mu.Unlock()
		in.PeerStates, in.Speakers, in.API = a.mesh.Peers(), a.speakers(), api
		in.Pinged, in.PingsDue = pings.collect(a.Pinger)
		in.Symptoms = a.Symptoms()

		var actions policy.Actions
		state, actions = policy.Step(state, in, time.Now())
		a.act(actions)
		for _, p := range actions.Probes {
			probes.Go(func() { a.probe(p) })
		}
		for _, l := range actions.Listens {
			probes.Go(func() { a.listen(l) })
		}
		for _, t := range actions.Takeovers {
			a.report(t)
		}
		pings.send(a.Drivers, actions.Pings)
		time.Sleep(time.Duration(len(in.PeerStates)/20) * pausePerTwentyPeers)
	}
}

func (a *Announcer) act(next policy.Actions) {
	a.mu.Lock()
	last := a.last
	a.last = next
	a.mu.Unlock()
	if next.Heartbeat.Demotion != last.Heartbeat.Demotion {
		a.Logger.Info("demotion changed", "reasons", strings.Join(next.Reasons, ", "))
	}
	if losesPackets(next.Heartbeat) != losesPackets(last.Heartbeat) {
		a.OnChange()
	}
	if next.Penalty != last.Penalty {
		a.Logger.Info("priorities changed", "outnumbered", next.Penalty > 0)
	}

	err := a.daemon.SetPenalty(next.Penalty)
	for id, eligible := range next.Eligible {
		err = errors.Join(err, a.daemon.SetEligible(keepalived.ID(id), eligible))
	}
	for id := range last.Eligible {
		if _, kept := next.Eligible[id]; !kept { // Should the group come back, it must start out ineligible.
			err = errors.Join(err, a.daemon.SetEligible(keepalived.ID(id), false))
		}
	}
	if err != nil {
		next.Problems = append(slices.Clip(next.Problems), problem.New(problem.ApplyFailed, "keepalived", "%v; check that --run-dir is writable and has room", err))
	}
	a.Problems.Set("eligibility", next.Problems...)

	if next.Heartbeat.Node != "" {
		a.mesh.Send(next.Heartbeat, next.Known)
	}
	if next.Config != last.Config {
		a.Problems.Set("groups", next.Config.Problems...)
		a.Problems.Set("subnets", next.Config.Layout().Warnings()...)
		a.loader.Add(loadConfig)
	}
}

func (a *Announcer) probe(p policy.Probe) {
	// The links in the policy's inputs can be late, and a grant is never taken back.
	down := func() bool {
		links, _ := a.Host.Links() // With none, the probe is made again.
		return !slices.ContainsFunc(links, func(l model.Link) bool { return l.Name == p.Link && l.Up })
	}
	p.Answers, p.LinkDown = map[netip.Addr]policy.Answer{}, down()
	for addr, answer := range a.Host.Probe(p.Link, p.Addresses) {
		p.Answers[addr] = policy.Answer(answer)
	}
	p.LinkDown = p.LinkDown || down()
	a.update(func(in *policy.Inputs) { in.Probed = append(in.Probed, p) })
}

func (a *Announcer) speakers() []policy.Speaker {
	heard := a.Adverts.Speakers()
	speakers := make([]policy.Speaker, len(heard))
	for i, s := range heard {
		speakers[i] = policy.Speaker{Group: policy.GroupID{Interface: s.Link, VRID: s.VRID}, Source: s.Source, Advertises: s.Advertises, Multicast: s.Multicast}
		if a.Succeeds {
			_, speakers[i].Contends = a.Adverts.Contender(func(other lan.Speaker) bool { return other == s })
		}
	}
	return speakers
}
