package keepalived

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// ErrNotInstalled means that there is no keepalived on PATH.
var ErrNotInstalled = errors.New("keepalived is not on PATH")

// Options configures a Daemon.
type Options struct {
	// Dir is a folder for the Daemon alone. New empties it.
	Dir    string
	Logger *slog.Logger
	// OnChange runs when States may have changed. It must not block.
	OnChange func()
	// OnExit runs after keepalived has ended, before it can be started again.
	// It may have left addresses behind. The error is nil if it was asked to
	// stop; otherwise the next Apply starts it again.
	OnExit func(error)
	// OnUnwatched, if set, runs once keepalived has proved to be out of inotify, and from then on
	// whenever it takes an Apply to tell it of its eligibility or its penalty. It must not block.
	OnUnwatched func()
}

// Daemon runs one keepalived. Apply and Stop must not overlap; the other
// methods are safe to call at any time.
type Daemon struct {
	options Options
	binary  string
	files   files
	applied []byte // the text that the running process has confirmed
	tested  []byte // the last text that passed keepalived's own test, without its addresses

	mu      sync.Mutex // guards the fields below
	process *process
	tracked map[string]int // what each track file holds
	leftOut []ID           // the instances that are not eligible, while unwatched

	unwatched atomic.Bool
}

// New prepares a Daemon. keepalived starts with the first Apply.
func New(o Options) (*Daemon, error) {
	binary, err := exec.LookPath("keepalived")
	if err != nil {
		return nil, ErrNotInstalled
	}
	d := &Daemon{options: o, binary: binary, files: files(o.Dir), tracked: map[string]int{}}
	if err := d.files.validate(); err != nil {
		return nil, err
	}
	if err := errors.Join(os.RemoveAll(o.Dir), os.MkdirAll(o.Dir, 0o700)); err != nil {
		return nil, err
	}
	return d, d.SetPenalty(0)
}

// Apply makes keepalived run exactly these instances, and returns once it has
// confirmed them. It reloads only if the config's text changed, and reports
// whether it acted. A config that fails validation changes nothing. With no
// instances there is no process.
func (d *Daemon) Apply(ctx context.Context, instances []Instance) (changed bool, err error) {
	if !d.unwatched.Load() {
		if changed, err = d.apply(ctx, instances, true); !changed || err != nil {
			return changed, err
		}
		if p := d.running(); p == nil || !p.unwatched() {
			return true, nil
		}
		d.unwatched.Store(true)
		d.needsApply()
	}
	defer d.options.OnChange()
	return d.apply(ctx, d.withoutTracking(instances), false)
}

func (d *Daemon) needsApply() {
	if d.unwatched.Load() && d.options.OnUnwatched != nil {
		d.options.OnUnwatched()
	}
}

func (d *Daemon) apply(ctx context.Context, instances []Instance, tracks bool) (changed bool, err error) {
	running := d.running()
	if len(instances) == 0 {
		d.Stop()
		return running != nil, nil
	}
	text, err := render(view{d.files, instances, tracks})
	if err != nil {
		return false, err
	}
	if running != nil && bytes.Equal(text, d.applied) {
		return false, nil
	}
	if err := d.install(ctx, text, view{d.files, instances, tracks}); err != nil {
		return false, err
	}

	d.applied = nil
	limit := startTimeout
	if running != nil {
		limit, err = reloadTimeout, running.reload(instances)
	} else if running, err = startProcess(d.binary, d.files, d.options, instances); err == nil {
		d.mu.Lock()
		d.process = running
		d.mu.Unlock()
	}
	if err == nil {
		err = running.confirm(ctx, limit)
	}
	if err != nil {
		return true, err
	}
	d.applied = text
	if err := running.enlargeBuffers(); err != nil {
		d.options.Logger.Warn("cannot enlarge keepalived's sockets; with hundreds of VIPs, raise net.core.wmem_default to 8388608 on the host", "error", err)
	}
	return true, nil
}

// install validates text and swaps it in as the config file. Starting keepalived for that is slow,
// and tells nothing new where only addresses have changed.
func (d *Daemon) install(ctx context.Context, text []byte, v view) error {
	v.Instances = slices.Clone(v.Instances)
	for i, in := range v.Instances {
		v.Instances[i].Addresses = nil
		if err := d.track(d.files.EligibleFile(in.ID), 0, false); err != nil {
			return err
		}
	}
	next := d.files.path("keepalived.conf.next")
	if err := os.WriteFile(next, text, 0o600); err != nil {
		return err
	}
	if outline, _ := render(v); !bytes.Equal(outline, d.tested) { // The whole has rendered.
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		if out, err := exec.CommandContext(ctx, d.binary, "--config-test", "--use-file", next).CombinedOutput(); err != nil {
			return fmt.Errorf("keepalived refused %s: %w: %s", next, err, strings.Join(strings.Fields(string(out)), " "))
		}
		d.tested = outline
	}
	return os.Rename(next, d.files.path("keepalived.conf"))
}

// Stop ends keepalived, which first hands over the addresses that it holds.
func (d *Daemon) Stop() {
	if p := d.running(); p != nil {
		p.stop()
	}
}

// States returns the state of each running instance.
func (d *Daemon) States() map[ID]State {
	d.mu.Lock()
	defer d.mu.Unlock()
	states := map[ID]State{}
	for _, id := range d.leftOut {
		states[id] = Fault
	}
	if d.process != nil {
		maps.Copy(states, d.process.states.snapshot())
	}
	return states
}

// SetEligible lets an instance take part in its election, or puts it in state
// Fault, in which a master hands over. Instances start out not eligible.
func (d *Daemon) SetEligible(id ID, eligible bool) error {
	if !ValidInterface(id.Interface) {
		return fmt.Errorf("bad interface name %q", id.Interface)
	}
	value := 0
	if eligible {
		value = 1
	}
	return d.track(d.files.EligibleFile(id), value, true)
}

// SetPenalty lowers the priority of every instance, with no reload. That moves
// nothing by itself, but decides who yields when two masters meet.
func (d *Daemon) SetPenalty(points uint8) error {
	return d.track(d.files.PenaltyFile(), int(points), true)
}

// track writes a track file, by rename so that keepalived never reads half.
func (d *Daemon) track(path string, value int, overwrite bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if have, ok := d.tracked[path]; ok && (have == value || !overwrite) {
		return nil
	}
	if err := os.WriteFile(path+".next", []byte(strconv.Itoa(value)+"\n"), 0o600); err != nil {
		return err
	}
	if err := os.Rename(path+".next", path); err != nil {
		return err
	}
	d.tracked[path] = value
	d.needsApply()
	return nil
}

// running returns the live process, or nil once OnExit is done with the last.
func (d *Daemon) running() *process {
	d.mu.Lock()
	p := d.process
	d.mu.Unlock()
	if p == nil {
		return nil
	}
	if p.ended.Load() {
		<-p.done
		return nil
	}
	return p
}

// Feed has keepalived stop, and hand its addresses over, unless Feed is called again in time.
// A keepalived that has never been fed has no such limit. Calls must not overlap.
func (d *Daemon) Feed(patience time.Duration) {
	d.mu.Lock()
	p := d.process
	d.mu.Unlock()
	if p != nil && p.watchdog != nil {
		p.watchdog.Feed(patience)
	}
}
