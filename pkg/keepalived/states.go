package keepalived

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// State is the VRRP state of an instance.
type State string

// The states of a running instance.
const (
	Master State = "MASTER"
	Backup State = "BACKUP"
	// Fault means that the instance is not eligible or that its link is down.
	Fault State = "FAULT"
)

// states follows the reports that keepalived writes to its FIFO.
type states struct {
	fifo     *os.File
	onChange func()

	mu      sync.Mutex
	ids     map[string]ID // the expected instances, by name
	current map[ID]State
}

func watchStates(path string, onChange func()) (*states, error) {
	// keepalived would unlink a FIFO of its own making on every reload.
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, fmt.Errorf("make %s: %w", path, err)
	}
	// Being a writer too spares us an end of file on every reload.
	fifo, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	s := &states{fifo: fifo, onChange: onChange, current: map[ID]State{}}
	go func() {
		for lines := bufio.NewScanner(fifo); lines.Scan(); {
			s.record(lines.Text())
			onChange()
		}
	}()
	return s, nil
}

// expect announces the instances of a config that is about to be loaded.
func (s *states) expect(instances []Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids = map[string]ID{}
	for _, in := range instances {
		s.ids[in.ID.String()] = in.ID
	}
	maps.DeleteFunc(s.current, func(id ID, _ State) bool { return s.ids[id.String()] != id })
}

// complete reports whether every expected instance has a state.
func (s *states) complete() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.current) == len(s.ids)
}

// record takes a line such as: INSTANCE "eth0-50" MASTER 200
func (s *states) record(line string) {
	fields := strings.Fields(line)
	if len(fields) < 3 || fields[0] != "INSTANCE" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id, expected := s.ids[strings.Trim(fields[1], `"`)]
	if !expected {
		return
	}
	switch state := State(fields[2]); state {
	case Master, Backup, Fault:
		s.current[id] = state
	case "STOP", "DELETED":
		delete(s.current, id)
	}
}

func (s *states) snapshot() map[ID]State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.current)
}

func (s *states) close() {
	_ = s.fifo.Close() // nothing was written, so nothing can be lost
	s.expect(nil)
	s.onChange()
}
