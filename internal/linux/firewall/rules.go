package firewall

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-iptables/iptables"
)

// The legacy back end has no cheap sign of a change, and reading it takes time in proportion
// to all the host's rules. So a check is followed by a pause of pauseFactor times its length.
const pauseFactor, longestPause = 50, 30 * time.Second

// Rules keeps the chains of one installation. It is safe for concurrent use.
type Rules struct {
	sets    Sets
	backend Backend
	marks   Marks

	mu        sync.Mutex
	installed map[Layer]*installed

	generation atomic.Uint32             // of nftables, before the last check that passed
	pauseEnds  atomic.Pointer[time.Time] // after the last check
}

// installed is a layer whose chains this process has written.
type installed struct {
	Layer
	chains []chain
	// printed has each chain as iptables listed it right after it was written. Checks compare
	// with that, since iptables prints a rule in its own way, which differs between versions.
	printed map[string][]string
}

// layers is in the order of installation.
var layers = []Layer{{IPv4, Base}, {IPv6, Base}, {IPv4, Relay}, {IPv6, Relay}, {IPv4, Recirculation}, {IPv6, Recirculation}}

// NewRules returns Rules with no chain installed yet.
func NewRules(sets Sets, backend Backend, marks Marks) *Rules {
	r := &Rules{sets: sets, backend: backend, marks: marks, installed: map[Layer]*installed{}}
	r.pauseEnds.Store(&time.Time{})
	return r
}

// Install writes a layer's chains, unless this process already has. Whatever
// an earlier version left in them is replaced in one step.
func (r *Rules) Install(layer Layer) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.installed[layer] != nil {
		return nil
	}
	in := &installed{Layer: layer, chains: layout(r.sets, layer, r.marks), printed: map[string][]string{}}
	if r.restore(layer.Family, Describe(r.sets, layer, r.marks)) == nil {
		r.readBack(in, in.chains)
	} else if _, err := r.write(in); err != nil { // Some are there, so it takes a look.
		return err
	}
	r.installed[layer] = in
	return nil
}

// Describe returns a layer's chains as input to iptables-restore.
func Describe(sets Sets, layer Layer, marks Marks) (text string) {
	for _, c := range layout(sets, layer, marks) {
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

// Due reports whether Repair is worth running now. It runs no program.
func (r *Rules) Due() bool {
	if r.backend == Legacy {
		return time.Now().After(*r.pauseEnds.Load())
	}
	generation := nftGeneration()
	return generation == 0 || generation != r.generation.Load()
}

// Repair restores the installed chains that someone changed, and returns their names.
func (r *Rules) Repair() (repaired []string, err error) {
	began, generation := time.Now(), uint32(0)
	if r.backend == NFT { // Taken first, so that a change during the check shows next time.
		generation = nftGeneration()
	}
	for _, layer := range layers {
		written, layerErr := r.repair(layer)
		repaired, err = append(repaired, written...), errors.Join(err, layerErr)
	}
	if err == nil && len(repaired) == 0 { // Whoever made one change may not be done.
		r.generation.Store(generation)
		r.pauseEnds.Store(new(time.Now().Add(min(pauseFactor*time.Since(began), longestPause))))
	}
	return repaired, err
}

func (r *Rules) repair(layer Layer) (written []string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if in := r.installed[layer]; in != nil {
		return r.write(in)
	}
	return nil, nil
}

// write rewrites the chains that are not known to be whole.
func (r *Rules) write(in *installed) (written []string, err error) {
	var (
		ids     []chainID
		text    strings.Builder
		damaged []chain
	)
	for _, c := range in.chains {
		for _, name := range slices.Concat(c.hooks, c.formerHooks()) {
			ids = append(ids, chainID{c.table, name})
		}
		if in.printed[c.name] != nil {
			ids = append(ids, c.id())
		}
	}
	listed, err := r.backend.list(in.Family, ids)
	if err != nil {
		return nil, err
	}
	for _, c := range in.chains {
		var edits []string
		for _, hook := range c.hooks {
			edits = append(edits, c.jumpEdits(hook, listed[chainID{c.table, hook}])...)
		}
		for _, hook := range c.formerHooks() {
			if jump := fmt.Sprintf("%s -j %s", hook, c.name); slices.Contains(listed[chainID{c.table, hook}], "-A "+jump) {
				edits = append(edits, "-D "+jump)
			}
		}
		if printed := in.printed[c.name]; printed != nil && len(edits) == 0 && slices.Equal(listed[c.id()], printed) {
			continue
		}
		text.WriteString(c.restoreText(edits))
		damaged, written = append(damaged, c), append(written, fmt.Sprintf("IPv%d %s", in.Family, c.name))
	}
	if len(damaged) == 0 {
		return nil, nil
	}
	if err = r.restore(in.Family, text.String()); err == nil {
		r.readBack(in, damaged)
	}
	return written, err
}

// readBack notes how iptables prints chains that have just been written.
// One that someone has already emptied, or that cannot be read, is left for the next check to rewrite.
func (r *Rules) readBack(in *installed, chains []chain) {
	var ids []chainID
	for _, c := range chains {
		ids = append(ids, c.id())
	}
	listed, _ := r.backend.list(in.Family, ids)
	for _, c := range chains {
		if c.resembles(listed[c.id()]) {
			in.printed[c.name] = listed[c.id()]
		}
	}
}

func (r *Rules) restore(family Family, text string) error {
	if _, err := r.backend.restore(family, text); err != nil {
		return fmt.Errorf("%w (lbctl needs the modules xt_set, xt_mark, xt_addrtype, xt_connmark, xt_conntrack, xt_comment and xt_MASQUERADE, "+
			"for direct routing xt_hl and xt_HL, and for recirculation xt_CT; RHEL 10 has them in kernel-modules-extra)", err)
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

// Uninstall removes all of an installation's chains, from both back ends, its tables, and then its sets.
func Uninstall(sets Sets) error {
	err := errors.Join(RemoveChains(sets, NFT), RemoveChains(sets, Legacy))
	for _, layer := range append([]Layer{{IPv4, Lookup}, {IPv6, Lookup}}, layers...) {
		err = errors.Join(err, NewTables(sets, Marks{}).Uninstall(layer))
	}
	if err != nil {
		return err
	}
	return sets.Destroy()
}

func removeLayer(sets Sets, backend Backend, layer Layer) error {
	if !backend.inUse(layer.Family) {
		return nil
	}
	tool, err := backend.open(layer.Family)
	if err != nil {
		return err
	}
	for _, c := range slices.Backward(layout(sets, layer, Marks{})) {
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
	for _, hook := range append(c.formerHooks(), c.hooks...) {
		// Delete removes one jump, and fails once there is none. Any other
		// failure shows below, when the chain proves to be in use.
		for tool.Delete(c.table, hook, "-j", c.name) == nil {
			continue
		}
	}
	return tool.ClearAndDeleteChain(c.table, c.name)
}

func oneLine(err error) error { return errors.New(strings.Join(strings.Fields(err.Error()), " ")) }
