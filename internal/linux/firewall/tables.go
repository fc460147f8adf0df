package firewall

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Tables keeps the nftables tables of one installation. It passes changes on to the Sets, and
// copies them to the tables' maps. It is safe for concurrent use.
type Tables struct {
	Sets
	marks Marks

	mu sync.Mutex
	// written has each wanted layer's rules as the kernel listed them after they were written, or nil if that failed.
	written map[Layer][]byte
	// generation is that of nftables before the last check that passed.
	generation uint32
}

// NewTables returns Tables with none installed yet.
func NewTables(sets Sets, marks Marks) *Tables {
	return &Tables{Sets: sets, marks: marks, written: map[Layer][]byte{}}
}

// Install writes a layer's table. Most traffic does without, so a failure is left for Repair to report.
func (t *Tables) Install(layer Layer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, wanted := t.written[layer]; !wanted && tableOf(t.Sets, layer, t.marks).Table != nil {
		t.written[layer], t.generation = nil, 0
		_, _ = t.repair(layer)
	}
}

// Lacks reports whether some table of a part is wanted, and has never been written.
func (t *Tables) Lacks(part Part) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for layer, rules := range t.written {
		if layer.Part == part && rules == nil {
			return true
		}
	}
	return false
}

// Uninstall removes a layer's table, whoever wrote it.
func (t *Tables) Uninstall(layer Layer) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.written, layer)
	return tableOf(t.Sets, layer, t.marks).remove()
}

func (t table) remove() error {
	if t.Table == nil || !HasTable(t.Family, t.Name) {
		return nil
	}
	conn := &nftables.Conn{}
	conn.DelTable(t.Table)
	return conn.Flush()
}

// HasTable reports whether nftables has a table. It runs no program.
func HasTable(family nftables.TableFamily, name string) bool {
	_, err := new(nftables.Conn).ListTableOfFamily(name, family)
	return err == nil
}

// Repair restores the installed tables that someone changed, and returns their names.
func (t *Tables) Repair() (repaired []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	generation := nftGeneration()
	if generation != 0 && generation == t.generation {
		return nil, nil
	}
	for layer := range t.written {
		changed, failure := t.repair(layer)
		if name := fmt.Sprintf("IPv%d table %s", layer.Family, tableOf(t.Sets, layer, t.marks).Name); failure != nil {
			err = fmt.Errorf("write the nftables %s: %w (lbctl needs the modules nf_tables and nft_ct, and for lookups nft_queue, nft_limit and nft_reject)", name, failure)
		} else if changed {
			repaired = append(repaired, name)
		}
	}
	if err == nil {
		t.generation = generation
	}
	return repaired, err
}

func (t *Tables) repair(layer Layer) (changed bool, err error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.CloseLasting() }()
	want := tableOf(t.Sets, layer, t.marks)
	if !want.isAs(t.written[layer]) {
		if changed, err = true, want.write(conn); err == nil {
			t.written[layer], err = want.rules()
		}
		if err != nil {
			return false, err
		}
	}
	for _, set := range want.maps {
		copied, err := t.copySet(conn, want, set, layer.Family)
		if changed = changed || copied; err != nil {
			return false, err
		}
	}
	return changed, nil
}

// write replaces the rules in one step, and leaves what the maps hold.
func (t table) write(conn *nftables.Conn) error {
	conn.AddTable(t.Table)
	sets := slices.Clone(t.dynamic)
	for _, set := range t.maps {
		sets = append(sets, t.mapOf(set))
	}
	for _, set := range sets {
		if err := conn.AddSet(set, nil); err != nil {
			return err
		}
	}
	kind := map[bool]nftables.ChainType{false: nftables.ChainTypeFilter, true: nftables.ChainTypeRoute}[t.reroutes]
	for _, c := range t.chains {
		chain := conn.AddChain(&nftables.Chain{Table: t.Table, Name: c.name, Type: kind, Hooknum: c.hook, Priority: &c.priority})
		conn.FlushChain(chain)
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: t.Table, Chain: chain, Exprs: r.steps, UserData: userdata.AppendString(nil, userdata.TypeComment, r.comment)})
		}
	}
	return conn.Flush()
}

// rules returns the table's rules in the kernel's own encoding, which is good only to compare. The library cannot decode all that it writes.
func (t table) rules() (all []byte, err error) {
	err = askNetfilter(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP, uint8(t.Family),
		func(_ uint16, value []byte) { all = append(all, value...) }, nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(t.Name)))
	return all, err
}

// isAs reports whether the kernel has the table with these rules.
func (t table) isAs(written []byte) bool {
	listed, err := t.rules()
	return err == nil && listed != nil && bytes.Equal(listed, written)
}

func (t table) addressType() nftables.SetDatatype {
	return map[nftables.TableFamily]nftables.SetDatatype{nftables.TableFamilyIPv4: nftables.TypeIPAddr, nftables.TableFamilyIPv6: nftables.TypeIP6Addr}[t.Family]
}

// keyType is that of a key which starts with a port.
func (t table) keyType(more ...nftables.SetDatatype) nftables.SetDatatype {
	return nftables.MustConcatSetType(append([]nftables.SetDatatype{t.addressType(), nftables.TypeInetProto, nftables.TypeInetService}, more...)...)
}

// encodePort returns such a key's start. Each part fills up four bytes.
func encodePort(protocol uint8, port netip.AddrPort) []byte {
	return append(binary.BigEndian.AppendUint16(append(port.Addr().AsSlice(), protocol, 0, 0, 0), port.Port()), 0, 0)
}

func (t table) mapOf(set Set) *nftables.Set {
	return &nftables.Set{Table: t.Table, Name: string(set), IsMap: true, KeyType: t.keyType(), DataType: nftables.TypeMark}
}

// element returns a member as a map has it. The library cannot note the byte order of the mark, so "nft list" shows its bytes reversed.
func (m Member) element() nftables.SetElement {
	return nftables.SetElement{Key: encodePort(m.Key.Protocol.Number(), m.Key.Address), Val: hostOrder(m.Key.Mark)}
}

// perMessage is how many elements of a set fit one.
const perMessage = 256

// copySet makes a map equal its ipset.
func (t *Tables) copySet(conn *nftables.Conn, in table, set Set, family Family) (changed bool, err error) {
	missing := map[string]nftables.SetElement{}
	if err := listSet(t.name(set, family), set, func(m Member) { missing[string(m.element().Key)] = m.element() }); err != nil && !errors.Is(err, unix.ENOENT) {
		return false, err
	}
	have, err := conn.GetSetElements(in.mapOf(set))
	var stale []nftables.SetElement
	for _, e := range have {
		if slices.Equal(missing[string(e.Key)].Val, e.Val) {
			delete(missing, string(e.Key))
		} else {
			stale = append(stale, nftables.SetElement{Key: e.Key})
		}
	}
	for batch := range slices.Chunk(stale, perMessage) {
		err = errors.Join(err, conn.SetDeleteElements(in.mapOf(set), batch), conn.Flush())
	}
	for batch := range slices.Chunk(slices.Collect(maps.Values(missing)), perMessage) {
		err = errors.Join(err, conn.SetAddElements(in.mapOf(set), batch), conn.Flush())
	}
	return len(stale)+len(missing) > 0, err
}

// Add is that of Sets.
func (t *Tables) Add(m Member) error {
	return t.change(m, t.Sets.Add, (*nftables.Conn).SetAddElements, m.element())
}

// Remove is that of Sets.
func (t *Tables) Remove(m Member) error {
	return t.change(m, t.Sets.Remove, (*nftables.Conn).SetDeleteElements, nftables.SetElement{Key: m.element().Key})
}

func (t *Tables) change(m Member, inSet func(Member) error, inMap func(*nftables.Conn, *nftables.Set, []nftables.SetElement) error, e nftables.SetElement) error {
	if m.Key.Mark == 0 {
		return inSet(m)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	layer, conn := Layer{FamilyOf(m.Addr()), map[bool]Part{false: Relay, true: Lookup}[m.Set.IsForLookups()]}, &nftables.Conn{}
	if err := inSet(m); err != nil || t.written[layer] == nil {
		return err
	}
	if errors.Join(inMap(conn, tableOf(t.Sets, layer, t.marks).mapOf(m.Set), []nftables.SetElement{e}), conn.Flush()) != nil {
		t.generation = 0 // Repair tries again, and reports.
	}
	return nil
}
