// Package lab builds small clusters with a real kernel, a real API server and
// real agents, and sends real packets through them. docs/development.md has its
// map. Every method fails the scenario if it cannot do what it says.
package lab

import (
	"fmt"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// patience bounds every wait. It is generous: scenarios assert no speed.
const patience = 2 * time.Minute

// longWait is one that is logged, to show where a scenario's time goes.
const longWait = 8 * time.Second

// T is the part of testing.T that the lab uses.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	Failed() bool
}

// Lab is one scenario's cluster.
type Lab struct {
	*testbed
	T     T
	Nodes []*Node
	// Pods has the first pod of each of the first nodes.
	Pods []*Pod
	// Client is outside the cluster, and has no route to the pods.
	Client *Host

	ipv6Only bool
	podCount int
}

// Options shapes a Lab. The zero value gives three dual-stack nodes.
type Options struct {
	Nodes    int
	IPv6Only bool
	// NoIPVS puts the nodes on this machine's kernel, whatever it lacks. Their
	// agents only elect, and each node answers for its VIPs itself.
	NoIPVS bool
}

// New returns a cluster with a pod on each node, and no agent running yet.
func New(t T, o Options) *Lab {
	t.Helper()
	b, err := reserve(t, !o.NoIPVS)
	if err != nil {
		t.Fatalf("%v", err)
	}
	l := &Lab{testbed: b, T: t, ipv6Only: o.IPv6Only}
	l.Client = &Host{lab: l, Name: "client"}
	if l.apiServer == nil {
		l.StartAPIServer()
	}
	l.resetObjects()
	l.ForgetNeighbours()
	t.Cleanup(func() { l.call("Reset", true, &wire.Process{}) })
	t.Cleanup(func() {
		if t.Failed() {
			l.dump()
		}
	})
	if o.Nodes == 0 {
		o.Nodes = 3
	}
	for range o.Nodes {
		l.Pods = append(l.Pods, l.AddNode().AddPod())
	}
	return l
}

// Forwards reports whether the nodes forward to pods, by IPVS.
func (l *Lab) Forwards() bool { return l.ipvs }

func (l *Lab) must(err error) {
	l.T.Helper()
	if err != nil {
		l.T.Fatalf("%v", err)
	}
}

func (l *Lab) call(method string, request, reply any) {
	l.T.Helper()
	if err := l.machine.Call("Machine."+method, request, reply); err != nil {
		l.T.Fatalf("%v", l.withLog("machine", fmt.Errorf("%s: %w", method, err)))
	}
}

// Eventually waits until the condition returns nil.
func (l *Lab) Eventually(what string, condition func() error) {
	l.T.Helper()
	l.within(patience, what, condition)
}

func (l *Lab) within(limit time.Duration, what string, condition func() error) {
	l.T.Helper()
	began := time.Now()
	if err := poll(limit, condition); err != nil {
		l.T.Fatalf("waited %s until %s: %v", limit, what, err)
	}
	if waited := time.Since(began); waited > longWait {
		l.T.Logf("it took %s until %s", waited.Round(time.Second), what)
	}
}

// Switch runs a script beside the LANs' bridges, lan-a and lan-b.
func (l *Lab) Switch(format string, args ...any) string {
	l.T.Helper()
	return (&Host{lab: l}).Sh(format, args...)
}

// AddToClient gives the client an "address" or a "route", in the words of ip, until the
// scenario ends. The client's namespace outlives it, and the next one must find it as it was.
func (l *Lab) AddToClient(object, value string) {
	l.T.Helper()
	l.must(l.ip(object + " add " + value))
	l.T.Cleanup(func() { l.must(l.ip(object + " delete " + value)) })
}

// poll returns nil once try does, or its last error when time is up.
func poll(timeout time.Duration, try func() error) error {
	deadline := time.Now().Add(timeout)
	for {
		began := time.Now()
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		// A costly condition is asked less often, to leave the nodes their CPU.
		time.Sleep(min(max(50*time.Millisecond, 3*time.Since(began)), time.Second))
	}
}
