package bird

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"
)

// answerTimeout is how long BIRD may be silent before it counts as hung.
const answerTimeout = 3 * time.Second

// refusal is BIRD's own answer to a command that has failed.
type refusal string

func (r refusal) Error() string { return "BIRD says: " + string(r) }

// A reply's lines start with a code and "-", or with a space. Its last has a code and a space.
var replyLine = regexp.MustCompile(`^(?:(\d{4})([ -])| )(.*)`)

// ask sends one command to the control socket, and returns the lines of the reply.
func ask(socket, command string) (lines []string, err error) {
	conn, err := net.DialTimeout("unix", socket, answerTimeout)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	if err = conn.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return nil, err
	}
	replies := bufio.NewScanner(conn)
	if _, err = readReply(replies); err == nil { // the greeting
		_, err = fmt.Fprintln(conn, command)
	}
	if err != nil {
		return nil, err
	}
	return readReply(replies)
}

func readReply(replies *bufio.Scanner) (lines []string, err error) {
	for replies.Scan() {
		parts := replyLine.FindStringSubmatch(replies.Text())
		if parts == nil {
			continue
		}
		code, last, text := parts[1], parts[2] == " ", parts[3]
		if lines = append(lines, text); last && code >= "8000" {
			return nil, refusal(text)
		} else if last {
			return lines, nil
		}
	}
	return nil, cmp.Or(replies.Err(), io.ErrUnexpectedEOF)
}

// State is how a session stands.
type State struct {
	// Phase is BGP's own word, such as Connect or Established.
	Phase string
	// LastError stays until there is another, or the session is established.
	LastError string
	// Sent counts the routes, for each family that both ends have agreed on. The key is true for IPv4.
	Sent map[bool]int
}

// Established reports whether the session is up.
func (s State) Established() bool { return s.Phase == "Established" }

// parseStates reads the reply to "show protocols all", and returns the states by symbol.
func parseStates(lines []string) map[string]State {
	var (
		states        = map[string]State{}
		name, channel string
	)
	for _, line := range lines {
		if line != "" && line[0] != ' ' {
			name, _, _ = strings.Cut(line, " ")
			states[name] = State{Sent: map[bool]int{}}
			continue
		}
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		state := states[name]
		switch value = strings.TrimSpace(value); key {
		case "BGP state":
			state.Phase = value
		case "Last error":
			state.LastError = value
		case "Channel ipv4", "Channel ipv6":
			channel = key
		case "Routes": // Only a channel that is up has this line.
			var imported, exported int
			if _, err := fmt.Sscanf(value, "%d imported, %d exported", &imported, &exported); err == nil {
				state.Sent[channel == "Channel ipv4"] = exported
			}
		case "BGP Next hop":
			if value == "::" { // The node has no address of the family there, so no route goes out.
				delete(state.Sent, channel == "Channel ipv4")
			}
		}
		states[name] = state
	}
	return states
}
