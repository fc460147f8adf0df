package firewall

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-iptables/iptables"
)

// recheckAfter bounds how long an unchanged fingerprint is trusted.
const recheckAfter = 5 * time.Minute

// Rules keeps the chains of one installation. It is safe for concurrent use.
type Rules struct {
	sets    Sets
	backend Backend
	marks   Marks

	mu        sync.Mutex
	installed map[Layer]*installed
}

// installed is a layer whose chains this process has written.
type installed struct {
	Layer
	tool        *iptables.IPTables
	chains      []chain
	fingerprint string // of the host's rules when the chains were last whole
	checked     time.Time
}

// layers is in the order of installation.
var layers = []Layer{{IPv4, false}, {IPv6, false}, {IPv4, true}, {IPv6, true}}

// NewRules returns Rules with no chain installed yet.
func NewRules(sets Sets, backend Backend, marks Marks) *Rules {
	return &Rules{sets: sets, backend: backend, marks: marks, installed: map[Layer]*installed{}}
}

// Install writes a layer's chains, unless this process already has. Whatever
// an earlier version left in them is replaced in one step.
func (r *Rules) Install(layer Layer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.installed[layer] != nil {
		return nil
	}
	tool, err := r.backend.open(layer.Family)
	if err != nil {
		return err
	}
	in := &installed{Layer: layer, tool: tool, chains: layout(r.sets, layer, r.marks), checked: time.Now()}
	whole := []*installed{in} // Our own change is no reason to check these.
	for _, other := range r.installed {
		if other.fingerprint == r.backend.fingerprint(other.Family) {
			whole = append(whole, other)
		}
	}
	if r.restore(layer.Family, r.Describe(layer)) != nil { // Some are there, so it takes a look.
		if _, err := r.write(in, true); err != nil {
			return err
		}
	}
	r.installed[layer] = in
	for _, in := range whole {
		in.fingerprint = r.backend.fingerprint(in.Family)
	}
	return nil
}

// Describe returns a layer's chains as input to iptables-restore.
func (r *Rules) Describe(layer Layer) (text string) {
	for _, c := range layout(r.sets, layer, r.marks) {
		text += c.createText()
	}
	return text
}

// Uninstall removes a layer's chains, whoever wrote them.
func (r *Rules) Uninstall(layer Layer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.installed, layer)
	return removeLayer(r.sets, r.backend, layer)
}

// Repair restores the installed chains that someone changed, and returns their
// names. It runs no program while the host's rules are as it last saw them.
func (r *Rules) Repair() (repaired []string, err error) {
	for _, layer := range layers {
		written, layerErr := r.repair(layer)
		repaired, err = append(repaired, written...), errors.Join(err, layerErr)
	}
	return repaired, err
}

func (r *Rules) repair(layer Layer) (written []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.installed[layer]
	if in == nil {
		return nil, nil
	}
	// Taken first, so that a change during the check shows next time.
	fingerprint := r.backend.fingerprint(layer.Family)
	if fingerprint != "" && fingerprint == in.fingerprint && time.Since(in.checked) < recheckAfter {
		return nil, nil
	}
	if written, err = r.write(in, false); err == nil {
		in.fingerprint, in.checked = fingerprint, time.Now()
	}
	return written, err
}

// write rewrites all chains, or only the damaged ones.
func (r *Rules) write(in *installed, all bool) (written []string, err error) {
	var text strings.Builder
	hooks := map[string][]string{}
	for _, c := range in.chains {
		var edits []string
		for _, hook := range c.hooks {
			if hooks[c.table+hook] == nil {
				if hooks[c.table+hook], err = in.tool.List(c.table, hook); err != nil {
					return nil, oneLine(err)
				}
			}
			edits = append(edits, c.jumpEdits(hook, hooks[c.table+hook])...)
		}
		if !all && len(edits) == 0 {
			if listed, err := in.tool.List(c.table, c.name); err == nil && c.matches(listed) {
				continue
			}
		}
		text.WriteString(c.restoreText(edits))
		written = append(written, fmt.Sprintf("IPv%d %s", in.Family, c.name))
	}
	if len(written) == 0 {
		return nil, nil
	}
	return written, r.restore(in.Family, text.String())
}

// restore runs iptables-restore. go-iptables lacks it, and rule by rule a chain
// would be open meanwhile.
func (r *Rules) restore(family Family, text string) error {
	cmd := exec.Command(r.backend.program(family)+"-restore", "--noflush", "--wait", "5")
	cmd.Stdin = strings.NewReader(text)
	if out, err := cmd.CombinedOutput(); err != nil {
		return oneLine(fmt.Errorf("%s: %w: %s (lbctl needs the modules xt_set, xt_mark, xt_addrtype, xt_connmark, xt_conntrack, xt_comment and xt_MASQUERADE, and for direct routing xt_hl and xt_HL)", cmd.Args[0], err, out))
	}
	return nil
}

// RemoveChains removes the chains that use sets from one back end.
func RemoveChains(sets Sets, backend Backend) error {
	for _, layer := range slices.Backward(layers) {
		if err := removeLayer(sets, backend, layer); err != nil {
			return err
		}
	}
	return nil
}

func removeLayer(sets Sets, backend Backend, layer Layer) error {
	if !backend.inUse(layer.Family) {
		return nil
	}
	tool, err := backend.open(layer.Family)
	if err != nil {
		return err
	}
	for _, c := range layout(sets, layer, Marks{}) {
		if err := removeChain(tool, c); err != nil {
			return oneLine(err)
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
