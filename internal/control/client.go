// Package control is both ends of the socket over which root commands the agent of its node.
package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// Command is something that an operator asks of a running agent.
type Command string

// The commands.
const (
	Drain     Command = "drain"
	Undrain   Command = "undrain"
	Rebalance Command = "rebalance"
	// Take has a VIP's address as its input.
	Take Command = "take"

	// These answer in JSON: a status.Report, a preview, a list of doctor.Check, and a Load.
	Status  Command = "status"
	Plan    Command = "plan"
	Checkup Command = "doctor"
	Loaded  Command = "load"
)

// Running reports whether an agent listens on the socket.
func Running(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// Ask sends a command over the socket, and returns the
// agent's account of it.
func Ask(ctx context.Context, socket string, command Command, input []byte) (string, error) {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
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

// Asker sends commands to one agent, as Ask does.
type Asker func(ctx context.Context, command Command, input []byte) (string, error)

// At returns the Asker of a socket.
func At(socket string) Asker {
	return func(ctx context.Context, command Command, input []byte) (string, error) {
		return Ask(ctx, socket, command, input)
	}
}

// AskJSON is for a command that answers in JSON.
func AskJSON[T any](ctx context.Context, ask Asker, command Command, input []byte) (value T, err error) {
	text, err := ask(ctx, command, input)
	if err == nil {
		err = json.Unmarshal([]byte(text), &value)
	}
	return value, err
}
