package keepalived

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// keepalived follows its track files with inotify, of which each user has only so much, and on a node
// most containers are root. Without it, keepalived never learns that it is eligible. The config must
// then say what the files would: it has only the eligible instances, with the penalty taken off.

// unwatched reports whether the VRRP child is known to watch no folder.
func (p *process) unwatched() bool {
	pid, err := p.child()
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid)) // The pattern is valid.
	for _, path := range paths {
		// One that does not exist has been closed since.
		if info, err := os.ReadFile(path); bytes.Contains(info, []byte("inotify wd:")) || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false
		}
	}
	return err == nil && len(paths) > 0 && !p.ended.Load()
}

// withoutTracking returns the instances of such a config, and notes those that it leaves out.
func (d *Daemon) withoutTracking(instances []Instance) (eligible []Instance) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leftOut = nil
	for _, in := range instances {
		if d.tracked[d.files.EligibleFile(in.ID)] == 0 {
			d.leftOut = append(d.leftOut, in.ID)
		} else {
			in.Priority = uint8(max(1, int(in.Priority)-d.tracked[d.files.PenaltyFile()]))
			eligible = append(eligible, in)
		}
	}
	return eligible
}
