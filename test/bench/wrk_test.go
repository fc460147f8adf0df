//go:build lab

package bench

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lbctl/lbctl/test/bench/figure"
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
	l.Eventually("wrk has begun, and catches SIGINT", func() error {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
		if !regexp.MustCompile(`SigCgt:.*[2367abef]\n`).Match(status) {
			return cmp.Or(err, errors.New("not yet"))
		}
		return nil
	})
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

// race returns the ratio of one load's request rate to another's. The machine's speed drifts
// and stalls, so they take short turns, each in turn first, and the median pair counts.
func race(l *lab.Lab, ask, baseline load) float64 {
	l.T.Helper()
	const pairs, turn = 16, 250 * time.Millisecond
	var ratios []float64
	for pair := range pairs {
		var rates [2]float64
		for _, i := range []int{pair % 2, 1 - pair%2} {
			rates[i], _ = wrk(l, []load{ask, baseline}[i], func() { time.Sleep(turn) }) // the length of the measurement
		}
		ratios = append(ratios, rates[0]/rates[1])
	}
	return figure.Median(ratios)
}
