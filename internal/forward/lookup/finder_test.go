package lookup

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/pkg/ipvs"
)

var (
	vip    = netip.MustParseAddrPort("192.0.2.10:80")
	ownPod = netip.MustParseAddrPort("10.0.0.3:8080")
	pods   = map[string]netip.AddrPort{"a": netip.MustParseAddrPort("10.0.0.1:8080"), "b": netip.MustParseAddrPort("10.0.0.2:8080")}
)

// world is a kernel and two peers. Each peer is "open", "slow", "busy", "overloaded", "stale", "closed", "none", "silent", "gone", "old",
// "unmet", "stopping", "lagging", "masquerading", "missed", "distant", "distant-silent", "unpinged", "tunnelled" or "untested-old".
type world struct {
	peers   map[string]string
	handle  func(string, []byte)
	queue   func(firewall.Packet)
	told    int
	toldAt  time.Time
	busyFor time.Duration
	// visited is how long ago the client was at ownPod, if it has been. The port is then sticky.
	visited time.Duration

	mu       sync.Mutex
	log      []string
	answered []uint32
}

func (w *world) note(what ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log = append(w.log, fmt.Sprint(what...))
}

func (w *world) Accept(firewall.Packet)                { w.note("accept") }
func (w *world) Drop(firewall.Packet)                  { w.note("drop") }
func (w *world) Reset(firewall.Packet)                 { w.note("reset") }
func (w *world) OnMessage(handle func(string, []byte)) { w.handle = handle }

func (w *world) Add(added []ipvs.Connection) error {
	if len(added) > 0 {
		w.note("add ", added[0].To.Address)
	}
	return nil
}

func (w *world) Peers() (states []model.PeerState) {
	for name, is := range w.peers {
		s := model.PeerState{Peer: model.Peer{Name: name, Addresses: []netip.Addr{vip.Addr()}}, Met: true, Last: model.Heartbeat{Lookups: !strings.HasSuffix(is, "old")}}
		if s.Heard = is != "gone" && is != "unmet" && is != "missed"; s.Heard {
			s.HeardAt = time.Now()
		}
		switch s.Silence = time.Since(s.HeardAt); is {
		case "distant", "distant-silent":
			s.Distant, s.HeardAt, s.Silence = true, time.Now().Add(-9*time.Second), -21*time.Second
		case "unmet":
			s.Met, s.Last = false, model.Heartbeat{}
		case "stopping":
			s.Last.Demotion = model.Stopping
		}
		states = append(states, s)
	}
	return states
}

func (w *world) Tell(name string, message []byte) {
	_, records := decode(message)
	w.told += len(records)
	switch is := w.peers[name]; is {
	case "open", "closed", "stopping", "lagging", "distant":
		records[0].Tracked = firewall.Tracked{Backend: pods[name].Addr(), Open: is != "closed", Age: time.Hour}
	case "tunnelled":
		records[0].Tracked, records[0].tunnel = firewall.Tracked{Backend: pods[name].Addr(), Open: true}, true
	case "stale":
		records[0].Tracked = firewall.Tracked{Backend: pods[name].Addr(), Open: true, Age: 2 * time.Hour}
	case "slow", "missed":
		records[0].Tracked = firewall.Tracked{Backend: pods[name].Addr(), Open: true, Age: time.Hour}
		time.AfterFunc(slowAnswer/2, func() { w.handle(name, encode(kindAnswers, records)[0]) })
		return
	case "overloaded": // It answers each once, one after the other.
		for _, r := range records {
			if r.Tracked = (firewall.Tracked{Backend: pods[name].Addr(), Open: true}); !slices.Contains(w.answered, r.id) {
				w.answered, w.busyFor, w.toldAt = append(w.answered, r.id), max(0, w.busyFor-time.Since(w.toldAt))+40*time.Millisecond, time.Now()
				time.AfterFunc(w.busyFor, func() { w.handle(name, encode(kindAnswers, []record{r})[0]) })
			}
		}
		return
	case "busy": // It takes a millisecond for each.
		for i := range records {
			records[i].Tracked = firewall.Tracked{Backend: pods[name].Addr(), Open: true}
		}
		w.busyFor = max(0, w.busyFor-time.Since(w.toldAt)) + time.Duration(len(records))*time.Millisecond
		w.toldAt = time.Now()
		time.AfterFunc(w.busyFor, func() { w.handle(name, encode(kindAnswers, records)[0]) })
		return
	case "masquerading":
		records[0].Tracked = firewall.Tracked{Backend: pods["a"].Addr(), Open: true, Age: time.Hour}
	case "silent", "gone", "unmet", "distant-silent", "unpinged":
		return
	}
	w.handle(name, encode(kindAnswers, records)[0])
}

func (w *world) finder(protocol model.Protocol) *Finder {
	port := model.Port{Key: model.PortKey{Protocol: protocol, Address: vip}, Tiers: &model.Tiers{LooksUp: true}}
	for name, pod := range pods {
		hop := model.Hop{Node: name, Verdict: model.Open, Via: model.Destination{Address: pod, Weight: 1, Direct: true}}
		switch w.peers[name] {
		case "masquerading", "tunnelled":
			continue
		case "gone", "unmet", "untested-old":
			hop = model.Hop{Node: name}
		case "lagging":
			hop = model.Hop{Node: name, Verdict: model.Lagging, Via: model.Destination{Address: netip.AddrPortFrom(pod.Addr(), 0), Direct: true}}
		}
		if w.peers[name] != "gone" {
			port.Backends, port.Destinations = append(port.Backends, model.Backend{Address: pod, Node: name}), append(port.Destinations, hop.Via)
		}
		port.Tiers.Hops = append(port.Tiers.Hops, hop)
	}
	if w.visited > 0 {
		port.Tiers.Sticky, port.Persistence, port.Near = true, 3*time.Hour, []netip.Addr{ownPod.Addr()}
		port.Destinations = append(port.Destinations, model.Destination{Address: ownPod, Weight: 1})
	}
	plan := model.VIP{Ports: []model.Port{port}}
	return &Finder{
		Kernel: Kernel{
			Open: func(_ context.Context, handle func(firewall.Packet)) (Verdicts, Backup, error) {
				w.queue = handle
				return w, w, nil
			},
			SendVia:     func(_ []byte, via netip.Addr) error { w.note("send via ", via); return nil },
			SendWrapped: func(_ []byte, to netip.Addr) error { w.note("wrap for ", to); return nil },
			Track: func(firewall.Flow) (firewall.Tracked, bool) {
				return firewall.Tracked{Backend: ownPod.Addr(), Open: true, Age: 90 * time.Minute}, w.visited == 0
			},
			LastVisit:   func(firewall.Flow, netip.Addr) (time.Duration, bool) { return w.visited, true },
			SetGuessing: func(bool) error { return nil }, LacksRules: func() bool { return false },
		},
		Peers: w, Plans: func() []model.VIP { return []model.VIP{plan} }, Plan: func(netip.Addr) model.VIP { return plan },
		Serving: func() map[netip.Addr]bool { return nil }, Dead: func(netip.Addr) bool { return w.peers["a"] == "unpinged" },
		Problems: problem.NewBoard(slog.New(slog.DiscardHandler)), Lookups: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "x"}, []string{"result"}),
	}
}

func TestWhatBecomesOfAnUnknownPacket(t *testing.T) {
	const toB = "add 10.0.0.2:8080, drop, send via 10.0.0.2"
	for given, want := range map[string]string{
		"TCP none open": toB, "TCP closed open": toB, "TCP silent open": toB, "TCP gone closed": toB,
		"TCP none none": "reset", "TCP none gone": "reset", "TCP none silent": toB, "TCP gone silent": toB, "TCP silent silent": "drop",
		"TCP none unmet": "drop", "TCP none masquerading": "reset", "TCP none lagging": "add 10.0.0.2:0, drop, send via 10.0.0.2",
		"TCP stale slow": toB, "TCP closed slow": toB,
		"TCP none open stray": "add 10.0.0.2:8080, drop", "TCP none closed stray": "accept", "TCP none silent stray": "drop", "TCP none stale stray": "accept",
		"TCP none open last": "drop, send via 10.0.0.2", "TCP none slow last": "drop",
		"TCP none tunnelled": "add 192.0.2.10:0, drop, wrap for 192.0.2.10", "TCP none untested-old": "drop",
		"UDP missed gone": "add 10.0.0.1:8080, accept", "UDP none missed": "accept",
		"UDP none stopping": "add 10.0.0.2:8080, accept", "UDP none distant": "add 10.0.0.2:8080, accept", "UDP unpinged unpinged": "drop",
		"UDP none open": "add 10.0.0.2:8080, accept", "UDP none none": "accept", "UDP gone none": "accept", "UDP silent none": "drop",
	} {
		synctest.Test(t, func(t *testing.T) {
			words := strings.Fields(given)
			w := &world{peers: map[string]string{"a": words[1], "b": words[2]}}
			go w.finder(model.Protocol(words[0])).Run(t.Context())
			time.Sleep(2 * upkeepPace)
			synctest.Wait()
			w.queue(firewall.Packet{At: time.Now(), First: words[0] == "UDP", Stray: slices.Contains(words, "stray"), Last: slices.Contains(words, "last"), Flow: firewall.Flow{Protocol: ipvs.Protocol(words[0]).Number(), Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}})
			time.Sleep(2 * patience)
			synctest.Wait()
			if got := strings.Join(w.log, ", "); got != want {
				t.Errorf("%s: got %s, want %s", given, got, want)
			}
		})
	}
}

func TestNewFlowsDoNotWaitForADistantPeerToBeOverdue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{peers: map[string]string{"a": "none", "b": "distant-silent"}}
		go w.finder(model.UDP).Run(t.Context())
		time.Sleep(2 * upkeepPace)
		for range 2 {
			synctest.Wait()
			w.queue(firewall.Packet{First: true, Flow: firewall.Flow{Protocol: ipvs.UDP.Number(), Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}})
			time.Sleep(5 * time.Second) // as a resolver does
		}
		synctest.Wait()
		if got := strings.Join(w.log, ", "); got != "drop, accept" {
			t.Errorf("got %s", got)
		}
	})
}

// A "closed" peer has seen the client an hour ago, and the affinity lasts for three.
func TestANewConnectionGoesWhereItsClientWasLast(t *testing.T) {
	const here, toB = "add 10.0.0.3:8080, accept", "add 10.0.0.2:8080, accept"
	for given, want := range map[string]string{
		"TCP closed 2h": toB, "TCP closed 1m": here, "TCP none 2h": here, "TCP none 4h": "accept", "TCP silent 4h": toB, "TCP silent 2h": here,
		"TCP closed 2h relayed": here, "TCP closed 4h relayed": "accept", "TCP old 4h": "accept", "TCP gone 4h": "accept",
		"UDP closed 2h": toB, "UDP closed 1m": here, "UDP open 1m": toB, "UDP silent 1m": "drop",
	} {
		synctest.Test(t, func(t *testing.T) {
			words := strings.Fields(given)
			w := &world{peers: map[string]string{"a": "none", "b": words[1]}}
			w.visited, _ = time.ParseDuration(words[2])
			go w.finder(model.Protocol(words[0])).Run(t.Context())
			time.Sleep(2 * upkeepPace)
			synctest.Wait()
			w.queue(firewall.Packet{First: true, Relayed: slices.Contains(words, "relayed"), Flow: firewall.Flow{Protocol: ipvs.Protocol(words[0]).Number(), Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}})
			time.Sleep(2 * patience)
			synctest.Wait()
			if got := strings.Join(w.log, ", "); got != want {
				t.Errorf("%s: got %s, want %s", given, got, want)
			}
		})
	}
}

func TestANodeGuessesOnlyBesideOneThatCannotBeAsked(t *testing.T) {
	for is, guesses := range map[string]bool{"old": true, "none": false, "gone": false} {
		f := (&world{peers: map[string]string{"a": is, "b": "none"}}).finder(model.TCP)
		f.questions = newQuestions(f)
		if f.upkeep(t.Context()); (f.Guesses() != "") != guesses {
			t.Errorf("beside a peer that is %s: %q", is, f.Guesses())
		}
	}
}

// These bytes are a promise to other versions.
func TestTheFormatOfAMessage(t *testing.T) {
	const mapped = "00000000000000000000ffff"
	const want = "02" + "00000007" + "06" + mapped + "c00002c8" + "0fa0" + mapped + "c000020a" + "0050" + "03" + "0036ee80" + mapped + "0a000001"
	r := record{7, firewall.Flow{Protocol: 6, Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}, firewall.Tracked{Backend: pods["a"].Addr(), Open: true, Age: time.Hour}, true}
	message := encode(kindAnswers, []record{r})[0]
	if kind, back := decode(message); hex.EncodeToString(message) != want || kind != kindAnswers || back[0] != r {
		t.Errorf("%x reads as %v", message, back)
	}
}

func TestABurstGetsThrough(t *testing.T) {
	for _, c := range []struct {
		name, a, b string
		within     time.Duration
	}{
		{"a peer that takes longer for all than any one question waits", "none", "busy", time.Minute},
		{"a peer that takes longer for a window than the usual patience", "none", "overloaded", 3 * time.Minute},
		{"a peer that is up and never answers", "silent", "busy", 4 * patience},
	} {
		synctest.Test(t, func(t *testing.T) {
			const flows = 3000
			w := &world{peers: map[string]string{"a": c.a, "b": c.b}}
			go w.finder(model.TCP).Run(t.Context())
			time.Sleep(2 * upkeepPace)
			synctest.Wait()
			for port := range uint16(flows) {
				w.queue(firewall.Packet{Flow: firewall.Flow{Protocol: ipvs.TCP.Number(), Client: netip.AddrPortFrom(netip.MustParseAddr("192.0.2.200"), port), Server: vip}})
			}
			time.Sleep(c.within)
			synctest.Wait()
			if sent := strings.Count(strings.Join(w.log, ", "), "send via 10.0.0.2"); sent != flows {
				t.Errorf("beside %s, %d of %d packets went on", c.name, sent, flows)
			}
			time.Sleep(time.Minute) // for the last answers
		})
	}
}

func TestANodeThatComesBackIsToldOfResetsUntilItHasEndedThem(t *testing.T) {
	w := &world{peers: map[string]string{"a": "silent"}}
	f := w.finder(model.TCP)
	f.verdicts = w
	qs := newQuestions(f)
	var all []record
	for client := netip.MustParseAddr("10.0.0.0"); len(all) < mostResets+10; client = client.Next() {
		flow := firewall.Flow{Protocol: ipvs.TCP.Number(), Client: netip.AddrPortFrom(client, 4000), Server: vip}
		qs.giveUp(&question{Flow: flow, began: time.Now(), packets: []firewall.Packet{{Flow: flow}}, waiting: []string{"a"}}, true)
		all = append(all, record{Flow: flow})
	}
	if len(w.log) != len(all) || len(qs.resets) != mostResets {
		t.Errorf("of %d resets, it has kept %d", len(w.log), len(qs.resets))
	}
	for _, step := range []struct {
		ended []record
		want  int
	}{{nil, resetsAtOnce}, {all[7:], 7}, {nil, 7}, {all[:7], 0}} {
		w.told = 0
		qs.hearEnded(letter{from: "a", records: step.ended})
		if qs.tellResets(w.Peers()); w.told != step.want {
			t.Errorf("it was told of %d, not %d", w.told, step.want)
		}
	}
}

func TestANodeForgetsTwiceWhenAVIPHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := (&world{peers: map[string]string{"a": "none", "b": "none"}}).finder(model.TCP)
		f.questions, f.served = newQuestions(f), map[netip.Addr]bool{vip.Addr(): true}
		var times []time.Duration
		start := time.Now()
		first, second := ipvs.Key{Protocol: ipvs.TCP, Address: vip}, ipvs.Key{Protocol: ipvs.TCP, Address: vip, Mark: 2}
		f.Members = func() ([]firewall.Member, error) {
			return []firewall.Member{
				{Set: firewall.Second, Key: second},
				{Set: firewall.Inside, Key: ipvs.Key{Protocol: ipvs.TCP, Address: vip, Mark: 3}},
				{Set: firewall.Second, Key: ipvs.Key{Protocol: ipvs.UDP, Address: vip, Mark: 4}},
			}, nil
		}
		f.Forget = func(keys []ipvs.Key, _ func(ipvs.Key, netip.AddrPort, ipvs.DestinationReading) bool) error {
			if times = append(times, time.Since(start)); len(keys) != 2 || !slices.Contains(keys, first) || !slices.Contains(keys, second) {
				t.Errorf("it forgot those of %v", keys)
			}
			return nil
		}
		for range 20 {
			f.upkeep(t.Context())
			time.Sleep(upkeepPace)
		}
		if !slices.Equal(times, []time.Duration{0, patience}) {
			t.Errorf("it forgot after %v", times)
		}
	})
}

func TestOnlyAConnectionFromBeforeItsResetIsEnded(t *testing.T) {
	for name, c := range map[string]struct {
		waited, age, ageAtHold time.Duration
		want                   int
	}{
		"the old one":                     {0, time.Hour, time.Hour, 1},
		"the old one, long after":         {time.Minute, time.Hour, time.Hour, 1},
		"a new one comes before the hold": {0, time.Hour, time.Millisecond, 0},
		"a new one, long after":           {time.Minute, time.Minute, time.Minute, 0},
	} {
		w := &world{}
		f := w.finder(model.TCP)
		f.backup = w
		f.Track = func(firewall.Flow) (firewall.Tracked, bool) {
			return firewall.Tracked{Backend: ownPod.Addr(), Open: true, Age: c.age}, true
		}
		f.Hold = func(_ []firewall.Flow, do func() error) error {
			c.age = c.ageAtHold
			return do()
		}
		told := record{Flow: firewall.Flow{Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}, Tracked: firewall.Tracked{Age: 5 * time.Second}}
		if err := f.end([]letter{{at: time.Now().Add(-c.waited), records: []record{told}}}); err != nil || len(w.log) != c.want {
			t.Errorf("%s: %q, %v", name, w.log, err)
		}
	}
}

func TestAQuestionThatIsRepeatedBeforeItsAnswerGetsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{peers: map[string]string{"a": "silent"}}
		f, asked := w.finder(model.TCP), make(chan letter, 3)
		f.Track = func(firewall.Flow) (firewall.Tracked, bool) {
			time.Sleep(time.Second)
			return firewall.Tracked{Backend: ownPod.Addr()}, true
		}
		go f.answer(t.Context(), asked)
		for _, want := range []int{1, 2} { // The second time, the answer was lost.
			for range cap(asked) {
				asked <- letter{"a", time.Now(), []record{{id: 7, Flow: firewall.Flow{Protocol: ipvs.TCP.Number(), Client: netip.MustParseAddrPort("192.0.2.200:4000"), Server: vip}}}}
			}
			time.Sleep(time.Minute)
			if synctest.Wait(); w.told != want {
				t.Errorf("it has given %d answers, not %d", w.told, want)
			}
		}
	})
}

func TestANodeWhosePodsDrainIsWaitedForWhileItsAgentRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := (&world{peers: map[string]string{"a": "none", "b": "none"}}).finder(model.TCP)
		f.questions, f.DrainTimeout = newQuestions(f), time.Hour
		f.upkeep(t.Context())
		emptied := model.Port{Key: f.Plans()[0].Ports[0].Key, Tiers: &model.Tiers{}}
		for _, want := range []bool{true, false} {
			time.Sleep(40 * time.Minute)
			peer := model.PeerState{Peer: model.Peer{Name: "b", Addresses: []netip.Addr{vip.Addr()}}, HeardAt: time.Now().Add(-10 * time.Second)}
			if got := f.questions.mayHave(peer, emptied); got != want {
				t.Errorf("%s after its last pod has left: %t", time.Since(f.questions.startedAt), got)
			}
		}
	})
}

func TestANodeThatWasNeverMetIsGoneOnceItHasLongFailedPings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{peers: map[string]string{}}
		qs, peer := newQuestions(w.finder(model.TCP)), model.PeerState{Peer: model.Peer{Name: "b", Addresses: []netip.Addr{vip.Addr()}}}
		var got []bool
		for _, pings := range []string{"unpinged", "unpinged", "", "unpinged", "unpinged"} {
			w.peers["a"] = pings
			got = append(got, qs.isGone(peer))
			time.Sleep(goneAfter * 2 / 3)
		}
		if !slices.Equal(got, []bool{false, false, false, false, true}) {
			t.Errorf("got %v", got)
		}
	})
}
