package firewall

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-iptables/iptables"
)

// recheckAfter bounds how long an unchanged fingerprint is trusted.
const recheckAfter = time.Minute

// Rules keeps the chains of one installation. It is safe for concurrent use.
type Rules struct {
	sets    Sets
	backend Backend
	marks   Marks

	mu        sync.Mutex
	installed map[Family]*installed
}

// installed is a family whose chains this process has written.
type installed struct {
	tool        *iptables.IPTables
	chains      []chain
	fingerprint string // of the host's rules at the last check
	checked     time.Time
}

// NewRules returns Rules with no chain installed yet.
func NewRules(sets Sets, backend Backend, marks Marks) *Rules {
	return &Rules{sets: sets, backend: backend, marks: marks, installed: map[Family]*installed{}}
}

// Install writes a family's chains, unless this process already has. Whatever
// an earlier version left in them is replaced in one step.
func (r *Rules) Install(family Family) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.installed[family] != nil {
		return nil
	}
	tool, err := r.backend.open(family)
	if err != nil {
		return err
	}
	in := &installed{tool: tool, chains: layout(r.sets, family, r.marks)}
	if _, err := r.write(family, in, true); err != nil {
		return err
	}
	r.installed[family] = in
	return nil
}

// Repair restores the installed chains that someone changed, and returns their
// names. It runs no program while the host's rules are as it last saw them.
// Only one Repair may run at a time.
func (r *Rules) Repair() (repaired []string, err error) {
	for _, family := range []Family{IPv4, IPv6} {
		r.mu.Lock()
		in := r.installed[family]
		r.mu.Unlock()
		if in == nil {
			continue
		}
		// Taken first, so that a change during the check shows next time.
		fingerprint := r.backend.fingerprint(family)
		if fingerprint != "" && fingerprint == in.fingerprint && time.Since(in.checked) < recheckAfter {
			continue
		}
		written, writeErr := r.write(family, in, false)
		if repaired, err = append(repaired, written...), errors.Join(err, writeErr); writeErr == nil {
			in.fingerprint, in.checked = fingerprint, time.Now()
		}
	}
	return repaired, err
}

// write rewrites all chains, or only the damaged ones.
func (r *Rules) write(family Family, in *installed, all bool) (written []string, err error) {
	var text strings.Builder
	for _, c := range in.chains {
		var edits []string
		for _, hook := range c.hooks {
			listed, err := in.tool.List(c.table, hook)
			if err != nil {
				return nil, oneLine(err)
			}
			edits = append(edits, c.jumpEdits(hook, listed)...)
		}
		if !all && len(edits) == 0 {
			if listed, err := in.tool.List(c.table, c.name); err == nil && c.matches(listed) {
				continue
			}
		}
		text.WriteString(c.restoreText(edits))
		written = append(written, fmt.Sprintf("IPv%d %s", family, c.name))
	}
	if len(written) == 0 {
		return nil, nil
	}
	// go-iptables has no restore, and rule by rule a chain would be open meanwhile.
	restore := exec.Command(r.backend.program(family)+"-restore", "--noflush", "--wait", "5")
	restore.Stdin = strings.NewReader(text.String())
	if out, err := restore.CombinedOutput(); err != nil {
		return nil, oneLine(fmt.Errorf("%s: %w: %s (lbctl needs the modules xt_set, xt_mark, xt_addrtype, xt_connmark, xt_conntrack, xt_comment and xt_MASQUERADE)", restore.Args[0], err, out))
	}
	return written, nil
}

// RemoveChains removes the chains that use sets from one back end.
func RemoveChains(sets Sets, backend Backend) error {
	for _, family := range []Family{IPv4, IPv6} {
		if !backend.inUse(family) {
			continue
		}
		tool, err := backend.open(family)
		if err != nil {
			return err
		}
		for _, c := range layout(sets, family, Marks{}) {
			if err := removeChain(tool, c); err != nil {
				return oneLine(err)
			}
		}
	}
	return nil
}

func removeChain(tool *iptables.IPTables, c chain) error {
	if exists, err := tool.ChainExists(c.table, c.name); err != nil || !exists {
		return err
	}
	for _, hook := range c.hooks {
		// Delete removes one jump, and fails once there is none. Any other
		// failure shows below, when the chain proves to be in use.
		for tool.Delete(c.table, hook, "-j", c.name) == nil {
			continue
		}
	}
	return tool.ClearAndDeleteChain(c.table, c.name)
}

func oneLine(err error) error { return errors.New(strings.Join(strings.Fields(err.Error()), " ")) }
