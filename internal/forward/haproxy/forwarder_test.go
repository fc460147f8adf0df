//go:build lab

package haproxy

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbctl/lbctl/internal/model"
	"github.com/lbctl/lbctl/internal/wake"
)

// rig is a Forwarder that is applied again only when it asks to be, as by the controller.
type rig struct {
	*Forwarder
	t       *testing.T
	changed wake.Signal
}

func newRig(t *testing.T) *rig {
	t.Helper()
	r, o := &rig{t: t, changed: wake.New()}, testOptions(t)
	o.OnChange = func(netip.Addr) { r.changed.Raise() }
	var err error
	if r.Forwarder, err = New(o); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) run() {
	var running sync.WaitGroup
	running.Go(func() { r.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

func (r *rig) apply(vip model.VIP) model.Outcome { return r.Apply([]model.VIP{vip}, true)[0] }

func (r *rig) await(vip model.VIP, done func(model.Outcome) bool) model.Outcome {
	r.t.Helper()
	for timeout := time.After(time.Minute); ; {
		outcome := r.apply(vip)
		if done(outcome) {
			return outcome
		}
		select {
		case <-r.changed:
		case <-timeout:
			r.t.Fatalf("the outcome stays %+v", outcome)
		}
	}
}

func served(o model.Outcome) bool { return o.Ready && !o.Pending && !o.Impaired && o.Err == nil }

func tcpVIP(addr netip.AddrPort, servers ...netip.AddrPort) model.VIP {
	port := model.Port{Key: model.PortKey{Protocol: model.TCP, Address: addr}}
	port.Proxy = &model.Listener{Address: addr, Routes: []model.ProxyRoute{{Backend: model.ProxyBackend{ID: "pool", Balance: model.RoundRobin, Servers: servers}}}}
	for _, server := range servers {
		port.Backends = append(port.Backends, model.Backend{Address: server, Pool: "pool"})
	}
	return model.VIP{Address: addr.Addr(), Ports: []model.Port{port}}
}

func unusedPort(t *testing.T) netip.AddrPort {
	t.Helper()
	addr, listener := freePort(t)
	_ = listener.Close()
	return addr
}

func TestAPortIsPendingUntilHAProxyListens(t *testing.T) {
	r, addr := newRig(t), unusedPort(t)
	vip := tcpVIP(addr, unusedPort(t))
	if o := r.apply(vip); !o.Pending || o.Ready || o.Impaired || o.Listening[addr] || o.Err != nil {
		t.Errorf("before HAProxy runs: %+v", o)
	}
	r.run()
	if o := r.await(vip, served); !o.Listening[addr] || !r.Owns(vip.Address) {
		t.Errorf("once it runs: %+v", o)
	}
	if port := r.Observe([]model.VIP{vip})[0][0]; !port.Present || !port.Backends[0].Present {
		t.Errorf("observed %+v", port)
	}

	if r.Remove(r.Owned()); r.Owns(vip.Address) {
		t.Error("it owns a VIP that was removed")
	}
	r.await(model.VIP{Address: vip.Address}, served)
	if port := r.Observe([]model.VIP{vip})[0][0]; port.Present {
		t.Errorf("after the removal it observed %+v", port)
	}
}

func TestAPortThatComesBackWaitsForHAProxyAgain(t *testing.T) {
	r, vip := newRig(t), tcpVIP(unusedPort(t))
	t.Cleanup(r.daemon.stop)
	r.apply(vip)
	r.converge(t.Context(), []netip.Addr{everything})
	if o := r.apply(vip); !served(o) {
		t.Fatalf("got %+v", o)
	}
	r.Remove([]netip.Addr{vip.Address})
	if o := r.apply(vip); o.Ready || o.Impaired || len(o.Listening) > 0 {
		t.Errorf("got %+v", o)
	}
}

func TestAPortThatIsTakenImpairsUntilItIsFree(t *testing.T) {
	r := newRig(t)
	addr, squatter := freePort(t)
	r.run()
	if o := r.await(tcpVIP(addr), func(o model.Outcome) bool { return !o.Pending }); !o.Impaired || o.Ready || o.Err == nil {
		t.Errorf("got %+v", o)
	}
	_ = squatter.Close()
	r.await(tcpVIP(addr), served)
}

func TestAHungHAProxyHoldsUpNoCallerAndIsReplaced(t *testing.T) {
	r, addr, alive, dead := newRig(t), unusedPort(t), unusedPort(t), unusedPort(t)
	r.run()
	r.await(tcpVIP(addr, alive, dead), served)
	hung := r.daemon.serving.Load()
	if err := hung.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	// On a busy machine its other threads run on, until the one with the signal gets a core.
	if err := unix.Waitid(unix.P_PID, hung.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}

	// It can never make this change, so Pending shows that Apply did not wait for its end.
	vip := tcpVIP(addr, alive)
	if o := r.apply(vip); !o.Pending || o.Impaired || !o.Listening[addr] {
		t.Errorf("while it hangs: %+v", o)
	}
	r.await(vip, served)
	if backends := r.Observe([]model.VIP{tcpVIP(addr, alive, dead)})[0][0].Backends; !hung.ended() || !backends[0].Present || backends[1].Present {
		t.Errorf("it has ended: %t, and the backends are %+v", hung.ended(), backends)
	}
}

func TestRefreshUndoesAnOutsideChange(t *testing.T) {
	r, server := newRig(t), unusedPort(t)
	vip := tcpVIP(unusedPort(t), server)
	r.run()
	r.await(vip, served)
	if answer, err := ask(r.daemon.serving.Load().socket, "set server "+backendName("pool")+"/"+serverName(server)+" state maint", askTimeout); answer != "" || err != nil {
		t.Fatal(answer, err)
	}
	if err := r.Refresh(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); !r.Observe([]model.VIP{vip})[0][0].Backends[0].Present; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the server stays disabled")
		}
	}
}

func TestPastTheLimitTheOldestRetiredProcessIsEnded(t *testing.T) {
	var (
		d, addr       = testDaemon(t), unusedPort(t)
		server, pod   = freePort(t)
		log           bytes.Buffer
		clients, pods []net.Conn
	)
	d.Logger = slog.New(slog.NewTextHandler(&log, nil))
	for i := range maxRetired + 2 { // Each process gets a connection that keeps it running.
		listeners := tcpVIP(addr, server).Listeners()
		listeners[0].Routes[0].Backend.ID += strings.Repeat("x", i)
		if err := d.apply(map[netip.Addr][]model.Listener{addr.Addr(): listeners})[addr.Addr()].Err; err != nil {
			t.Fatal(err)
		}
		if i > 0 { // Until then, the last one could still take the connection.
			awaitStopping(t, d.retired[len(d.retired)-1])
		}
		client, err := net.Dial("tcp", addr.String())
		if err != nil {
			t.Fatal(err)
		}
		accepted, err := pod.Accept()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
		clients, pods = append(clients, client), append(pods, accepted)
	}

	for i, client := range clients {
		_, _ = io.WriteString(pods[i], "x")
		_ = client.SetDeadline(time.Now().Add(time.Minute))
		if _, err := client.Read(make([]byte, 1)); (err != nil) != (i == 0) {
			t.Errorf("connection %d: got %v, and only the first should have ended", i, err)
		}
	}
	retired := len(d.retired)
	if d.stop(); retired != maxRetired || strings.Count(log.String(), "ending the oldest HAProxy") != 1 {
		t.Errorf("%d are retired, and the log has:\n%s", retired, &log)
	}
}

// awaitStopping waits until a retired process takes no new connection. It closes its admin socket with the others.
func awaitStopping(t *testing.T, p *process) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); p.ping(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a retired HAProxy still answers")
		}
	}
}
