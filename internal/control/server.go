package control

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/lbctl/lbctl/internal/announce/vrrp/policy"
	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/httpapi"
	"github.com/lbctl/lbctl/internal/model/problem"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/source/file"
	"github.com/lbctl/lbctl/internal/state"
)

// Announcer is what the commands that move VIPs act on.
type Announcer interface {
	SetDrained(bool)
	// AwaitHandOver returns the VIPs that no peer has taken.
	AwaitHandOver(context.Context) []netip.Addr
	Rebalance(context.Context) ([]policy.Move, error)
}

// Server carries out the commands.
type Server struct {
	Node      string
	Announcer Announcer
	// Drained makes a drain outlast the agent.
	Drained state.Store[bool]
	Report  func() status.Report
	Checkup func(context.Context) []doctor.Check
	Plan    func(config []byte) (preview any, err error)

	Logger   *slog.Logger
	Problems *problem.Board
}

// Listen opens the socket, for its owner alone. The caller holds the installation's lock, so any file in the way is stale.
func Listen(socket string) (net.Listener, error) {
	_ = os.Remove(socket)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, fmt.Errorf("%w: choose a shorter, writable --run-dir", err)
	}
	return listener, os.Chmod(socket, 0o600)
}

// Handler serves the commands.
func (s *Server) Handler() http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	for command, do := range map[Command]func(context.Context) (string, error){Drain: s.drain, Undrain: s.undrain, Rebalance: s.rebalance} {
		mux.Handle("POST /"+string(command), httpapi.Text(func(ctx context.Context) (string, error) {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			s.Logger.Info("command received", "command", command)
			return do(ctx)
		}))
	}
	mux.Handle("POST /"+string(Status), httpapi.JSON(func(*http.Request) (status.Report, error) { return s.Report(), nil }))
	mux.Handle("POST /"+string(Checkup), httpapi.JSON(func(r *http.Request) ([]doctor.Check, error) { return s.Checkup(r.Context()), nil }))
	mux.Handle("POST /"+string(Plan), httpapi.JSON(func(r *http.Request) (any, error) {
		text, err := file.Read(r.Body)
		if err != nil {
			return nil, err
		}
		return s.Plan(text)
	}))
	return mux
}

func (s *Server) setDrained(drained bool) error {
	if err := s.Drained.Save(drained); err != nil {
		return err
	}
	s.Problems.Set("drained")
	s.Announcer.SetDrained(drained)
	return nil
}

func (s *Server) drain(ctx context.Context) (string, error) {
	if err := s.setDrained(true); err != nil {
		return "", err
	}
	if held := s.Announcer.AwaitHandOver(ctx); len(held) > 0 {
		return "", fmt.Errorf("%s is drained but still holds or announces %v, since it hears no peer that is free to take them; it hands over as soon as one is up, healthy, undrained and uncordoned", s.Node, held)
	}
	return s.Node + " is drained and holds no VIP", nil
}

func (s *Server) undrain(context.Context) (string, error) {
	return s.Node + " may hold VIPs again; \"lbctl rebalance\" gives it some now", s.setDrained(false)
}

func (s *Server) rebalance(ctx context.Context) (string, error) {
	moves, err := s.Announcer.Rebalance(ctx)
	if len(moves) == 0 {
		return "the groups are already spread evenly", err
	}
	var lines []string
	for _, m := range moves {
		lines = append(lines, fmt.Sprintf("VRID %d on %s moved from %s to %s", m.Group.VRID, m.Group.Interface, m.From, m.To))
	}
	return strings.Join(lines, "\n"), err
}
