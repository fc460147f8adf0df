package lookup

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/linux/firewall"
	"github.com/lbctl/lbctl/internal/model"
)

const (
	tickPace = 10 * time.Millisecond
	// A peer that has not answered is asked again after repeatAfter. A claim of an open connection then waits for it no longer, and any other a little.
	repeatAfter, doubtfulClaim = 50 * time.Millisecond, 250 * time.Millisecond
	// slowAnswer takes their place while that peer is up and has backends, since its claim may be the better one.
	slowAnswer = time.Second
	// patience is how long a question with no claim waits. It does so for a peer that has gone too, since it may be this node that was away.
	patience = 2 * time.Second
	// longPatience takes its place while a peer that has yet to answer is answering others. To give up would waste that work.
	longPatience = 15 * time.Second
	// window is how many questions may await peers that are up. With more, a slow node would
	// answer each too late, and be sent them all again. The time of the others has yet to start.
	window = 128
)

// question is about one flow or one client, whose packets wait.
type question struct {
	firewall.Flow
	id      uint32
	packets []firewall.Packet
	port    model.Port
	began   time.Time
	askedAt time.Time
	// due is when to look at it again, or zero until it has been asked. inWindow means that it awaits a peer that is up.
	due      time.Time
	inWindow bool
	// waiting are the peers that have yet to answer.
	waiting []string
	peers   []model.PeerState
	// node has made the best claim so far.
	node  string
	claim record
}

// exchange is when a peer last answered, and from when to when it has been asked since.
type exchange struct{ answered, firstAsked, lastAsked time.Time }

// mute reports whether the peer has stopped answering altogether.
func (e exchange) mute() bool { return e.lastAsked.Sub(e.firstAsked) >= patience }

type questions struct {
	*Finder
	open map[firewall.Flow]*question
	// unasked wait for room in the window, of which so much is taken.
	unasked   []*question
	taken     int
	exchanges map[string]exchange
	resets    map[firewall.Flow]reset
	// drainsUntil is when a node's last connections of a port end, should it lose its backends now.
	drainsUntil map[portOn]time.Time
	// pingedAt is when each peer was last seen not to be Dead.
	pingedAt map[string]time.Time
	// outbox waits for the next flush.
	outbox map[string][]record

	startedAt, aloneAt time.Time
}

func newQuestions(f *Finder) questions {
	return questions{
		Finder: f, startedAt: time.Now(), open: map[firewall.Flow]*question{},
		exchanges: map[string]exchange{}, resets: map[firewall.Flow]reset{}, outbox: map[string][]record{},
		drainsUntil: map[portOn]time.Time{}, pingedAt: map[string]time.Time{},
	}
}

func (qs *questions) busy() bool { return len(qs.open) > 0 }

// overdue reports whether some question has outlasted the usual patience.
func (qs *questions) overdue() bool {
	for _, q := range qs.open {
		if !q.began.IsZero() && time.Since(q.began) > patience {
			return true
		}
	}
	return false
}

// add takes a packet in. The next flush asks about it.
func (qs *questions) add(p firewall.Packet) {
	if p.Circles {
		qs.breakCircle(p)
		return
	}
	q := qs.open[subject(p)]
	if q == nil {
		q = &question{Flow: subject(p), id: rand.Uint32()}
		qs.open[q.Flow], qs.unasked = q, append(qs.unasked, q)
	}
	if last := len(q.packets) - 1; last >= 0 && p.Repeats(q.packets[last]) {
		qs.verdicts.Drop(q.packets[last])
		q.packets = q.packets[:last]
	}
	q.packets = append(q.packets, p)
}

func (qs *questions) ask(q *question, peers []model.PeerState) {
	port, planned := qs.port(q.Flow)
	if q.port, q.peers, q.began = port, peers, time.Now(); !planned {
		delete(qs.open, q.Flow)
		qs.giveUp(q, false)
		return
	}
	for _, peer := range peers {
		if qs.awaits(peer, q) && !q.packets[0].Relayed { // The node that has passed it on has asked them.
			q.waiting = append(q.waiting, peer.Name)
		}
	}
	qs.send(q)
	qs.decide(q)
}

// isStray reports whether this node has an entry for the flow. Only a later, open connection elsewhere replaces that.
func (q *question) isStray() bool { return q.packets[0].Stray }

func (qs *questions) send(q *question) {
	now := time.Now()
	for _, peer := range q.peers {
		e := qs.exchanges[peer.Name]
		behind := !q.askedAt.IsZero() && now.Sub(e.answered) < repeatAfter && now.Sub(q.began) < slowAnswer/3 // It is at work on earlier ones.
		if !peer.Last.Lookups || behind || !slices.Contains(q.waiting, peer.Name) {
			continue
		}
		if now.Sub(e.lastAsked) > patience {
			e.firstAsked = now
		}
		e.lastAsked = now
		qs.outbox[peer.Name], qs.exchanges[peer.Name] = append(qs.outbox[peer.Name], record{id: q.id, Flow: q.Flow}), e
	}
	q.askedAt = now
}

func (qs *questions) hear(from string, answers []record) {
	qs.exchanges[from] = exchange{answered: time.Now()}
	for _, a := range answers {
		q := qs.open[a.Flow]
		if q == nil || q.id != a.id || q.due.IsZero() {
			continue
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(name string) bool { return name == from })
		if a.Backend.IsValid() && (q.node == "" || better(a.Tracked, q.claim.Tracked)) {
			q.node, q.claim = from, a
		}
		qs.decide(q)
	}
}

// repeatAt makes each pause twice the last.
func (q *question) repeatAt() time.Time {
	return q.askedAt.Add(max(repeatAfter, q.askedAt.Sub(q.began)))
}

func (qs *questions) tick() {
	peers, now := sync.OnceValue(qs.readPeers), time.Now()
	for _, q := range qs.open {
		if q.due.IsZero() || now.Before(q.due) {
			continue
		}
		if q.peers = peers(); !now.Before(q.repeatAt()) {
			if mayBeNew(q.Flow) {
				q.waiting = slices.DeleteFunc(q.waiting, func(name string) bool {
					return !slices.ContainsFunc(q.peers, func(peer model.PeerState) bool { return peer.Name == name && qs.awaits(peer, q) })
				})
			}
			qs.send(q)
		}
		qs.decide(q)
	}
}

// waits reports whether a question has yet to end, and notes for how long.
func (qs *questions) waits(q *question) bool {
	limit, expects := patience, qs.expectsAnswer(q)
	hasAWay := q.node != "" || q.isStray() || q.isAboutClient()
	switch {
	case hasAWay && expects:
		limit = slowAnswer
	case q.claim.Open, q.isAboutClient():
		limit = repeatAfter
	case hasAWay, len(q.waiting) == 1 && qs.lastCandidate(q) != "":
		limit = doubtfulClaim
	case slices.ContainsFunc(q.waiting, func(name string) bool { return time.Since(qs.exchanges[name].answered) < patience }):
		limit = longPatience
	}
	waits := len(q.waiting) > 0 && time.Since(q.began) < limit
	if q.inWindow {
		qs.taken--
	}
	if q.inWindow = waits && expects; q.inWindow { // The peer may be found dead at any time.
		qs.taken++
		limit = min(limit, time.Since(q.began)+repeatAfter/2)
	}
	q.due = slices.MinFunc([]time.Time{q.began.Add(limit), q.repeatAt()}, time.Time.Compare)
	return waits
}

func (qs *questions) flush() {
	for peers := sync.OnceValue(qs.readPeers); len(qs.unasked) > 0 && qs.taken < window; qs.unasked = qs.unasked[1:] {
		qs.ask(qs.unasked[0], peers())
	}
	for _, name := range slices.Sorted(maps.Keys(qs.outbox)) {
		qs.tell(name, kindQuestions, qs.outbox[name])
	}
	clear(qs.outbox)
}
