package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/httpapi"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/state"
)

type announcer struct {
	drained atomic.Bool
	stuck   []netip.Addr
	moves   []policy.Move
}

func (a *announcer) SetDrained(drained bool)                          { a.drained.Store(drained) }
func (a *announcer) AwaitHandOver(context.Context) []netip.Addr       { return a.stuck }
func (a *announcer) Rebalance(context.Context) ([]policy.Move, error) { return a.moves, nil }

func (a *announcer) Successors() map[netip.Addr]string { return nil }

func (*announcer) Take(_ context.Context, addr netip.Addr) ([]netip.Addr, error) {
	return []netip.Addr{addr}, nil
}

// serve returns the socket of a Server, where a killed agent has left its own.
func serve(t *testing.T, a *announcer, drained state.Store[bool]) string {
	t.Helper()
	t.Chdir(t.TempDir()) // A socket's path must be short.
	const socket = "control.sock"
	if err := os.WriteFile(socket, nil, 0o644); err != nil || Running(socket) {
		t.Fatalf("a stale socket counts as an agent (%v)", err)
	}
	listener, err := Listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 || !Running(socket) {
		t.Fatalf("the socket is %v (%v)", info, err)
	}
	logger := slog.New(slog.DiscardHandler)
	s := &Server{
		Node: "a", Announcer: a, Drained: drained, Logger: logger, Problems: problem.NewBoard(logger),
		Report: func(status.Query) status.Report { return status.Report{Nodes: []status.Node{{Name: "a"}}} },
		Plan:   func(config []byte) (any, error) { return nil, errors.New("bad: " + string(config)) },
	}
	ended := make(chan error)
	go func() { ended <- httpapi.Serve(t.Context(), listener, s.Handler()) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	return socket
}

func expect(t *testing.T, socket string, command Command, want string) {
	t.Helper()
	text, err := Ask(t.Context(), socket, command, []byte("text"))
	if err != nil {
		text = fmt.Sprint("error: ", err)
	}
	if !strings.HasPrefix(text, want) {
		t.Errorf("%s: got %q, want %q", command, text, want)
	}
}

func TestADrainIsStoredAndUndone(t *testing.T) {
	a, stored := &announcer{}, state.File[bool](filepath.Join(t.TempDir(), "drained.json"))
	socket := serve(t, a, stored)
	for _, step := range []struct {
		command Command
		want    string
	}{{Drain, "a is drained and holds no VIP"}, {Undrain, "a may hold VIPs again"}} {
		expect(t, socket, step.command, step.want)
		if drained, err := stored.Load(); err != nil || drained != (step.command == Drain) || a.drained.Load() != drained {
			t.Errorf("after %s: stored %v (%v), announcer %v", step.command, drained, err, a.drained.Load())
		}
	}
}

func TestADrainThatCannotBeStoredDoesNotStart(t *testing.T) {
	a := &announcer{}
	if expect(t, serve(t, a, state.File[bool](os.DevNull+"/drained.json")), Drain, "error: cannot save state"); a.drained.Load() {
		t.Error("it is drained")
	}
}

func TestAnswers(t *testing.T) {
	move := policy.Move{Group: policy.GroupID{Interface: "eth0", VRID: 50}, From: "a", To: "b"}
	socket := serve(t, &announcer{stuck: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, moves: []policy.Move{move}}, &state.Memory[bool]{})
	expect(t, socket, Drain, "error: a is drained but still holds or announces [192.0.2.1]")
	expect(t, socket, Rebalance, "VRID 50 on eth0 moved from a to b")
	expect(t, socket, Plan, "error: bad: text")
	expect(t, "none.sock", Status, "error: no agent answers")
	if r, err := AskJSON[status.Report](t.Context(), At(socket), Status, nil); err != nil || r.Nodes[0].Name != "a" {
		t.Errorf("got %+v and %v", r, err)
	}
}
