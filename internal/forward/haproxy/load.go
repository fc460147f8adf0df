package haproxy

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lbctl/lbctl/internal/model"
)

// maxRetired is how many processes from earlier reloads may still be serving their
// connections. Each keeps its memory, and one long connection keeps it for a day.
const maxRetired = 16

// loadTimeout only frees the loop from a check or a start that hangs. Either is slow with many
// certificates or on a busy node, and would be no faster if it were cut short and tried again.
const loadTimeout = 2 * time.Minute

// load starts, reloads or stops HAProxy, if need be.
func (d *daemon) load(reshaped bool) error {
	d.retired = slices.DeleteFunc(d.retired, (*process).ended)
	if p := d.current; p != nil && p.ended() {
		if d.current, d.running = nil, nil; time.Since(d.restarted) < crashLoop {
			return fmt.Errorf("it keeps dying: %w", p.epitaph())
		}
		d.restarted = time.Now()
	}
	if d.current != nil && !reshaped {
		return nil
	}
	var all []model.Listener
	shapes := map[netip.Addr][]model.Listener{}
	for _, addr := range slices.SortedFunc(maps.Keys(d.wanted), netip.Addr.Compare) {
		all, shapes[addr] = append(all, d.wanted[addr]...), shape(d.wanted[addr])
	}
	var next *process
	if len(all) > 0 {
		var err error
		if next, err = d.start(all); err != nil {
			return err
		}
		go next.watch(d.onExit)
		d.Metrics.HAProxyLoads.Inc()
	}
	if old := d.current; old != nil {
		d.retire(old)
	}
	d.current, d.running = next, shapes
	d.serving.Store(next)
	clear(d.unlisted)
	d.forgetCertificates(all)
	return nil
}

// retire lets a process finish its connections, and ends the oldest such one if there are too many.
func (d *daemon) retire(p *process) {
	p.retired.Store(true)
	_ = p.cmd.Process.Signal(syscall.SIGUSR1) // needed only if it has no successor
	d.retired = slices.DeleteFunc(d.retired, (*process).ended)
	if d.retired = append(d.retired, p); len(d.retired) > maxRetired {
		oldest := d.retired[0]
		d.Logger.Warn("ending the oldest HAProxy and its connections, since too many from earlier reloads are still running",
			"limit", maxRetired, "pid", oldest.cmd.Process.Pid, "age", time.Since(oldest.started).Round(time.Second))
		oldest.kill()
		d.retired = d.retired[1:]
	}
}

func (d *daemon) start(listeners []model.Listener) (p *process, err error) {
	d.loads++
	global := Global{Socket: filepath.Join(d.Dir, fmt.Sprintf("admin-%d.sock", d.loads)), AccessLog: d.AccessLog != nil, IdleTimeout: d.IdleTimeout}
	if d.Confine {
		global.Jail = d.jail()
	}
	checked, err := d.validate(global, listeners)
	if err != nil {
		return nil, err
	}
	config := filepath.Join(d.Dir, "haproxy.cfg")
	if err := os.Rename(checked, config); err != nil {
		return nil, err
	}
	cmd := d.command(context.Background(), "-db", "-f", config)
	if old := d.current; old != nil {
		cmd.Args = append(cmd.Args, "-x", old.socket, "-sf", fmt.Sprint(old.cmd.Process.Pid))
		old.retired.Store(true) // It may end before the new one answers.
		defer func() { old.retired.Store(err == nil) }()
	}
	cmd.Stdout = d.AccessLog
	return start(cmd, global.Socket, d.Logger)
}

// validate returns the path of a config that HAProxy has accepted.
func (d *daemon) validate(global Global, listeners []model.Listener) (string, error) {
	text, err := Render(global, listeners)
	path := filepath.Join(d.Dir, "haproxy.cfg.next")
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), loadTimeout)
	defer cancel()
	if out, err := d.command(ctx, "-c", "-f", path).CombinedOutput(); err != nil && ctx.Err() != nil {
		return "", fmt.Errorf("HAProxy did not check its config within %s: %w", loadTimeout, ctx.Err())
	} else if err != nil {
		alerts := slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool { return strings.HasPrefix(line, "[NOTICE]") })
		return "", fmt.Errorf("%w (%w): %.400s", errRefused, err, strings.Join(strings.Fields(strings.Join(alerts, " ")), " "))
	}
	return path, nil
}

func (d *daemon) jail() string { return filepath.Join(d.Dir, "jail") }

func (d *daemon) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "haproxy", args...)
	cmd.Dir, cmd.Env = d.jail(), []string{}
	return cmd
}
