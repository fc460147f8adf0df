package haproxy

import (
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

// load starts, reloads or stops HAProxy, if need be.
func (d *Daemon) load(reshaped bool) error {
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
		go next.watch(d.OnExit)
		d.OnLoad()
	}
	if old := d.current; old != nil {
		old.retired.Store(true)
		_ = old.cmd.Process.Signal(syscall.SIGUSR1) // needed only if there is no next
		d.retired = append(d.retired, old)
	}
	d.current, d.running = next, shapes
	clear(d.unlisted)
	d.forgetCertificates(all)
	return nil
}

func (d *Daemon) start(listeners []model.Listener) (p *process, err error) {
	d.loads++
	global := Global{Socket: filepath.Join(d.Dir, fmt.Sprintf("admin-%d.sock", d.loads)), AccessLog: d.AccessLog != nil}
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
	cmd := d.command("-db", "-f", config)
	if old := d.current; old != nil {
		cmd.Args = append(cmd.Args, "-x", old.socket, "-sf", fmt.Sprint(old.cmd.Process.Pid))
		old.retired.Store(true) // It may end before the new one answers.
		defer func() { old.retired.Store(err == nil) }()
	}
	cmd.Stdout = d.AccessLog
	return start(cmd, global.Socket, d.Logger)
}

// validate returns the path of a config that HAProxy has accepted.
func (d *Daemon) validate(global Global, listeners []model.Listener) (string, error) {
	text, err := Render(global, listeners)
	path := filepath.Join(d.Dir, "haproxy.cfg.next")
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		return "", err
	}
	if out, err := d.command("-c", "-f", path).CombinedOutput(); err != nil {
		alerts := slices.DeleteFunc(strings.Split(string(out), "\n"), func(line string) bool { return strings.HasPrefix(line, "[NOTICE]") })
		return "", fmt.Errorf("%w (%w): %.400s", errRefused, err, strings.Join(strings.Fields(strings.Join(alerts, " ")), " "))
	}
	return path, nil
}

func (d *Daemon) jail() string { return filepath.Join(d.Dir, "jail") }

func (d *Daemon) command(args ...string) *exec.Cmd {
	cmd := exec.Command("haproxy", args...)
	cmd.Dir, cmd.Env = d.jail(), []string{}
	return cmd
}
