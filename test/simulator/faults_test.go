package simulator

// fault is something that goes wrong for a while. set gets +1 at its start and -1 at its end.
type fault struct {
	name string
	// splits means that it can leave a group with two masters.
	splits bool
	set    func(n, other *node, change int)
}

const isolation = "isolation"

// A node with one of these is alive, and cannot serve.
var (
	paused = fault{"the agent is paused", false, func(n, _ *node, change int) {
		n.paused += change
		n.wakeUp()
	}}
	pairCut = fault{"a pair is cut", true, func(n, other *node, change int) {
		block(n, other, change)
		block(other, n, change)
	}}
	deaf     = fault{"it receives nothing", true, func(n, _ *node, change int) { n.deaf += change }}
	lossy    = fault{"it loses 30 % of its packets", true, func(n, _ *node, change int) { n.lossy += change }}
	podsLost = fault{"it loses its routes to the pods", false, func(n, _ *node, change int) {
		n.after(n.delay(600*ms, 1100*ms, n.index), func() { n.podsLost += change })
	}}
	conntrackFull = fault{"its conntrack table is full", false, func(n, _ *node, change int) {
		n.after(n.delay(300*ms, 600*ms, n.index), func() { n.conntrackFull += change })
	}}
)

var (
	isolated = fault{isolation, true, func(n, _ *node, change int) {
		for _, each := range n.nodes {
			block(n, each, change)
			block(each, n, change)
		}
	}}
	drained = fault{"drain", false, func(n, _ *node, change int) {
		if n.drained += change; n.agent != nil {
			a, drained := n.agent, n.drained > 0
			a.deliver(func() { a.announcer.SetDrained(drained) })
		}
	}}
)

var faults = []fault{
	{"the agent is killed", false, func(n, _ *node, change int) { n.keepDown(change) }},
	{"all agents are killed", false, func(n, _ *node, change int) {
		for _, each := range n.nodes {
			each.keepDown(change)
		}
	}},
	{"power loss", false, func(n, _ *node, change int) {
		n.off += change
		if n.keepDown(change); change > 0 {
			clear(n.addresses)
			clear(n.forwards)
			clear(n.takesIn)
		}
	}},
	{"the disk is replaced", false, func(n, _ *node, change int) {
		n.keepDown(change)
		n.lastGood = nil
	}},
	{"SIGTERM", false, func(n, _ *node, change int) {
		if n.down += change; change > 0 && n.agent != nil {
			a := n.agent
			a.terminating = true
			a.deliver(a.terminate)
		}
		n.after(ms, n.boot)
	}},
	{"keepalived crashes", false, func(n, _ *node, change int) {
		if change > 0 && n.agent != nil && n.frozen == 0 {
			n.agent.daemon.kill()
		}
	}},
	{"BIRD crashes", false, func(n, _ *node, change int) {
		if change > 0 && n.agent != nil {
			n.agent.speaker.crash()
		}
	}},
	paused,
	{"the machine is frozen", true, func(n, _ *node, change int) {
		n.frozen += change
		n.wakeUp()
	}},
	{"carrier loss", false, func(n, _ *node, change int) {
		if n.linkDown += change; n.agent != nil {
			n.agent.daemon.track()
			if n.agent.onLinks != nil {
				n.agent.deliver(n.agent.onLinks)
			}
		}
	}},
	isolated,
	{"it cannot send", true, func(n, _ *node, change int) {
		for _, each := range n.nodes {
			block(n, each, change)
		}
	}},
	{"it cannot hear", true, func(n, _ *node, change int) {
		for _, each := range n.nodes {
			block(each, n, change)
		}
	}},
	{"one way of a pair is cut", true, block},
	pairCut, deaf, lossy, podsLost, conntrackFull,
	{"the Node is excluded", false, func(n, _ *node, change int) {
		n.edit(func(o *objects) { o.nodes[n.index].Avoided = change > 0 })
	}},
	{"it loses the API server", false, func(n, _ *node, change int) { n.apiLost += change }},
	{"the API server is down", false, func(n, _ *node, change int) { n.apiDown += change }},
	{"its cache is stale", false, func(n, _ *node, change int) { n.staleCache += change }},
	{"its kernel refuses changes", false, func(n, _ *node, change int) { n.kernelFails += change }},
	{"its kernel refuses a new VIP", false, func(n, _ *node, change int) {
		if n.kernelFails += change; change > 0 {
			n.edit(func(o *objects) { o.config.Data[names[spare]] = "a" })
		}
	}},
	drained,
	{"cordon", false, func(n, _ *node, change int) {
		n.edit(func(o *objects) { o.nodes[n.index].Cordoned = change > 0 })
	}},
}

func block(from, to *node, change int) { from.blocked[from.index][to.index] += change }

func (n *node) keepDown(change int) {
	if n.down += change; change > 0 && n.agent != nil {
		n.agent.kill()
	}
	n.after(n.delay(ms, 200*ms, n.index), n.boot)
}

func (n *node) wakeUp() {
	if n.agent != nil {
		n.agent.resume()
	}
}

type edit struct {
	name string
	do   func(o *objects, vip string)
}

var edits = []edit{
	{"list", func(o *objects, vip string) { o.config.Data[vip] = "a" }},
	{"list with another Service", func(o *objects, vip string) { o.config.Data[vip] = "b" }},
	{"delete", func(o *objects, vip string) { delete(o.config.Data, vip) }},
	{"delete", func(o *objects, vip string) { delete(o.config.Data, vip) }},
	{"make invalid", func(o *objects, vip string) { o.config.Data[vip] = invalid }},
	{"mistype a key, or correct it; not", func(o *objects, _ string) {
		if o.vague() {
			delete(o.config.Data, vagueKey)
		} else {
			o.config.Data[vagueKey] = "a"
		}
	}},
	{"list or delete a VIP for BGP; not", func(o *objects, _ string) { o.route(!o.routes(optional)) }},
	{"replace the pod; not", func(o *objects, _ string) { o.pod = o.pod.Next() }},
}
