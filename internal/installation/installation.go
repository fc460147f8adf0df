// Package installation has the folders and the lock of one lbctl on a node.
package installation

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"
)

// Installation tells one lbctl on a node from another.
type Installation struct {
	// Instance is empty for the default one.
	Instance string
	// RunDir and StateDir are empty for their defaults.
	RunDir, StateDir string
}

var instanceName = regexp.MustCompile(`^[a-z0-9]{0,12}$`)

// Resolve checks the Installation and fills in its defaults.
func (in *Installation) Resolve() (err error) {
	if !instanceName.MatchString(in.Instance) {
		return fmt.Errorf("--instance %q: use up to 12 lower-case letters and digits", in.Instance)
	}
	for dir, parent := range map[*string]string{&in.RunDir: "/run", &in.StateDir: "/var/lib"} {
		if *dir == "" {
			*dir = filepath.Join(parent, in.Name())
		}
		if *dir, err = filepath.Abs(*dir); err != nil {
			return err
		}
	}
	return nil
}

// Name starts the names of its folders and ipsets.
func (in *Installation) Name() string {
	if in.Instance == "" {
		return "lbctl"
	}
	return "lbctl-" + in.Instance
}

// Socket is the path of the control socket.
func (in *Installation) Socket() string { return filepath.Join(in.RunDir, "control.sock") }

// ProxyDir is the folder of HAProxy's files.
func (in *Installation) ProxyDir() string { return filepath.Join(in.RunDir, "haproxy") }

// LockFile is the path of the file that Lock holds.
func (in *Installation) LockFile() string { return filepath.Join(in.RunDir, "lock") }

// StateFile is the path of a file that outlasts a reboot.
func (in *Installation) StateFile(name string) string { return filepath.Join(in.StateDir, name) }

// Lock keeps a second agent, or a cleanup, from acting beside the first, until the file is closed.
func (in *Installation) Lock() (*os.File, error) {
	if err := os.MkdirAll(in.RunDir, 0o700); err != nil {
		return nil, fmt.Errorf("%w: choose a writable --run-dir", err)
	}
	file, err := os.OpenFile(in.LockFile(), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w: choose a writable --run-dir", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("an agent is running with the folder %s: stop it first, or give a second installation its own --instance", in.RunDir)
	}
	return file, nil
}
