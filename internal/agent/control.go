package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/lbctl/lbctl/internal/doctor"
	"github.com/lbctl/lbctl/internal/model/status"
	"github.com/lbctl/lbctl/internal/source/file"
)

// Command is something that an operator asks of a running agent.
type Command string

// The commands.
const (
	Drain     Command = "drain"
	Undrain   Command = "undrain"
	Rebalance Command = "rebalance"

	// These answer in JSON: a status.Report, a Preview, and a list of doctor.Check.
	Status  Command = "status"
	Plan    Command = "plan"
	Checkup Command = "doctor"
)

// Running reports whether an agent listens on the installation's control socket.
func Running(in Installation) bool {
	conn, err := net.Dial("unix", in.socket())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Ask sends a command over the installation's control socket, and returns the
// agent's account of it.
func Ask(ctx context.Context, in Installation, command Command, input []byte) (string, error) {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", in.socket())
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent/"+string(command), bytes.NewReader(input))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", fmt.Errorf("no agent answers (%w): run this as root in the agent's Pod or on its node, with its --run-dir or --instance", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	text := strings.TrimSpace(string(body))
	if err == nil && response.StatusCode != http.StatusOK {
		return "", errors.New(text)
	}
	return text, err
}

func (a *agent) controlRoutes() http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	for command, do := range map[Command]func(context.Context) (string, error){Drain: a.drain, Undrain: a.undrain, Rebalance: a.rebalance} {
		mux.Handle("POST /"+string(command), answer(func(ctx context.Context) (string, error) {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			a.logger.Info("command received", "command", command)
			return do(ctx)
		}))
	}
	mux.Handle("POST /"+string(Status), answerJSON(func(*http.Request) (status.Report, error) { return a.report(), nil }))
	mux.Handle("POST /"+string(Checkup), answerJSON(func(r *http.Request) ([]doctor.Check, error) { return a.doctor(r.Context()), nil }))
	mux.Handle("POST /"+string(Plan), answerJSON(func(r *http.Request) (Preview, error) {
		text, err := file.Read(r.Body)
		if err != nil {
			return Preview{}, err
		}
		return a.preview(text)
	}))
	return mux
}

func (a *agent) setDrained(drained bool) error {
	if err := a.drained().Save(drained); err != nil {
		return err
	}
	a.problems.Set("drained")
	a.elector.SetDrained(drained)
	return nil
}

func (a *agent) drain(ctx context.Context) (string, error) {
	if err := a.setDrained(true); err != nil {
		return "", err
	}
	if held := a.elector.AwaitHandOver(ctx); len(held) > 0 {
		return "", fmt.Errorf("%s is drained but still holds %v, since it hears no fitter neighbour; it hands over as soon as one is up, undrained and uncordoned", a.NodeName, held)
	}
	return a.NodeName + " is drained and holds no VIP", nil
}

func (a *agent) undrain(context.Context) (string, error) {
	return a.NodeName + " may hold VIPs again; \"lbctl rebalance\" gives it some now", a.setDrained(false)
}

func (a *agent) rebalance(ctx context.Context) (string, error) {
	moves, err := a.elector.Rebalance(ctx)
	if len(moves) == 0 {
		return "the groups are already spread evenly", err
	}
	var lines []string
	for _, m := range moves {
		lines = append(lines, fmt.Sprintf("VRID %d on %s moved from %s to %s", m.Group.VRID, m.Group.Interface, m.From, m.To))
	}
	return strings.Join(lines, "\n"), err
}
