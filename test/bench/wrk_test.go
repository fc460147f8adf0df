//go:build lab

package bench

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lbctl/lbctl/test/lab"
)

// load is what wrk asks for.
type load struct {
	url string
	// reconnect has it open a connection for each request.
	reconnect bool
}

// wrk sends requests for as long as during takes.
func wrk(l *lab.Lab, ask load, during func()) (rate, failed float64) {
	l.T.Helper()
	var out strings.Builder
	cmd := l.Command("wrk", "--threads", "1", "--connections", "16", "--duration", "30m", "--timeout", "10s", ask.url)
	if ask.reconnect {
		cmd.Args = append(cmd.Args, "--header", "Connection: close")
	}
	if cmd.Stdout = &out; cmd.Start() != nil {
		l.T.Fatalf("cannot start wrk")
	}
	during()
	_, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait()
	sum := func(pattern string) (total float64) {
		for _, match := range regexp.MustCompile(pattern+` +([\d.]+)`).FindAllStringSubmatch(out.String(), -1) {
			value, _ := strconv.ParseFloat(match[1], 64)
			total += value
		}
		return total
	}
	if rate = sum("Requests/sec:"); rate == 0 {
		l.T.Fatalf("wrk says:\n%s", &out)
	}
	return rate, sum("(?:connect|read|write|timeout|responses:)")
}

// race returns the request rate of each load. They take turns, since the machine's speed drifts.
func race(l *lab.Lab, loads ...load) []float64 {
	l.T.Helper()
	const turns, turn = 6, 500 * time.Millisecond
	rates := make([]float64, len(loads))
	for range turns {
		for i, ask := range loads {
			rate, _ := wrk(l, ask, func() { time.Sleep(turn) }) // the length of the measurement
			rates[i] += rate / turns
		}
	}
	return rates
}
