package lab

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/lbctl/lbctl/test/lab/wire"
)

// clockArguments tell a guest's kernel the rate of its cycle counter, which is this machine's.
// A guest that boots on a busy machine may measure a twentieth of it, and then its
// clock runs twenty times as fast. Or it finds its timer late, and panics.
// Without tsc=reliable, it reads the time from an emulated device, which is slow.
func clockArguments() (string, error) {
	cpu, err := os.ReadFile("/proc/cpuinfo")
	found := regexp.MustCompile(`bogomips\s*: (\d+\.\d+)`).FindSubmatch(cpu)
	if found == nil {
		return "", errors.Join(errors.New("/proc/cpuinfo has no bogomips"), err)
	}
	twiceTheMHz, err := strconv.ParseFloat(string(found[1]), 64)
	return fmt.Sprintf("tsc_early_khz=%.0f tsc=reliable no_timer_check", twiceTheMHz*500), err
}

// checkClock fails if the nodes' clock has run away from this machine's.
func (b *testbed) checkClock() error {
	const slack = 5 * time.Second
	before := time.Now()
	out, err := b.run(wire.Script{Text: "date -u -Iseconds"})
	if err != nil {
		return err
	}
	theirs, err := time.Parse(time.RFC3339, strings.TrimSpace(out))
	if err == nil && (theirs.Before(before.Add(-slack)) || time.Until(theirs) > slack) {
		return fmt.Errorf("the guest's clock is off by %s: its kernel has the wrong rate for the cycle counter", time.Until(theirs).Round(time.Second))
	}
	return err
}
