package lab

import (
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

var allowForEmulation bool

// AllowForEmulation keeps a slow guest from passing for a fault, so that a scenario
// in which nothing may move does not assert the speed of the machine. Call it before New.
func AllowForEmulation() { allowForEmulation = true }

func (b *testbed) lenient() bool { return allowForEmulation && b.ipvs && Emulated() }

// agentFlags come before those that a scenario gives an agent.
func (b *testbed) agentFlags() string {
	switch {
	case !b.ipvs:
		return "--forwarder=none"
	case b.lenient():
		// An emulator can stall for a third of a second, which at 100 ms is a dead holder.
		return "--vrrp-interval 300ms"
	}
	return ""
}

// favourPackets has a guest handle packets before it runs programs. One ksoftirqd is the switches
// and the network stacks of all hosts at once. If it waited its turn behind one node's busy
// programs, the other nodes would look dead.
func (b *testbed) favourPackets() error {
	if !b.lenient() {
		return nil
	}
	// Each switch between processes costs the emulator its caches, so a program that wakes waits for the next tick.
	_, err := b.run(wire.Script{Text: `renice -n -20 -p $(pgrep ksoftirqd)
		mount -t debugfs debugfs /sys/kernel/debug; echo NO_WAKEUP_PREEMPTION >/sys/kernel/debug/sched/features`})
	return err
}

// agentPrefix comes before an agent's command. It lets the kernel wake the agent once for several of its timers.
func (b *testbed) agentPrefix() string {
	if b.lenient() {
		return "echo 40000000 >/proc/self/timerslack_ns;"
	}
	return ""
}

// pace is that of traffic and of samples in the background: two for each advert.
func (b *testbed) pace() time.Duration {
	if b.lenient() {
		return 150 * time.Millisecond
	}
	return 50 * time.Millisecond
}
