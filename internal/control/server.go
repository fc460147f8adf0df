package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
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
	// Successors returns the VIPs of a Load.
	Successors() map[netip.Addr]string
	Take(context.Context, netip.Addr) (group []netip.Addr, err error)
	Rebalance(context.Context) ([]policy.Move, error)
}

// Server carries out the commands.
type Server struct {
	Node      string
	Announcer Announcer
	// Drained makes a drain outlast the agent.
	Drained state.Store[bool]
	Report  func(status.Query) status.Report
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
	mux.HandleFunc("POST /"+string(Take), func(w http.ResponseWriter, r *http.Request) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		httpapi.Text(func(ctx context.Context) (string, error) { return s.take(ctx, r.Body) })(w, r)
	})
	mux.Handle("POST /"+string(Status), httpapi.JSON(func(r *http.Request) (status.Report, error) {
		var q status.Query
		_ = json.NewDecoder(r.Body).Decode(&q) // There need not be one.
		return s.Report(q), nil
	}))
	mux.Handle("POST /"+string(Loaded), httpapi.JSON(func(*http.Request) (Load, error) { return s.load(), nil }))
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
	held, load := s.Announcer.AwaitHandOver(ctx), s.load()
	if len(held) > 0 {
		return "", fmt.Errorf("%s is drained but still holds or announces %v, and hands over as soon as it can:\n%s", s.Node, held,
			cmp.Or(strings.Join(load.Stuck(), "\n"), "no other node has taken over yet; see their problems"))
	}
	return s.Node + " is drained and holds no VIP\n" + load.Verdict(), nil
}

func (s *Server) load() Load {
	return loadOf(s.Node, s.Report(status.Query{}), s.Announcer.Successors())
}

func (s *Server) take(ctx context.Context, input io.Reader) (string, error) {
	var addr netip.Addr
	if err := json.NewDecoder(input).Decode(&addr); err != nil {
		return "", err
	}
	s.Logger.Info("command received", "command", Take, "vip", addr)
	group, err := s.Announcer.Take(ctx, addr)
	text := fmt.Sprintf("%s holds %s", s.Node, addr)
	if len(group) > 1 {
		text += fmt.Sprintf(", and the %d other VIPs of its group", len(group)-1)
	}
	return text, err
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
