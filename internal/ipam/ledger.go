// Package ipam gives Services of type LoadBalancer their addresses. Writes to
// separate Services cannot keep addresses unique, so one object, the ledger, has
// them all and changes only by compare-and-swap. Agents serve from the ledger;
// a Service's status is a copy.
package ipam

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbctl/lbctl/internal/model"
)

const (
	ledgerKey     = "allocations.json"
	ledgerVersion = 1
	// foreignKey is there if the writer has read other tools' annotations. The first release neither does, nor keeps the key.
	foreignKey = "read-foreign-annotations"
	// maxServices keeps the ledger well within a ConfigMap's 1 MiB.
	maxServices = 3000
)

// Ledger has each Service's Grant. Its JSON form is a stored format.
type Ledger map[model.Name]Grant

// Grant is what one Service has been given.
type Grant struct {
	Service model.Name `json:"service"`
	// UID tells the Service from a later one of the same name.
	UID  string `json:"uid"`
	Held []Held `json:"addresses"`
	// VRID is that of its own election, or 0 if it is in a group.
	VRID uint8 `json:"vrid,omitempty"`
	// Local means that it has a local policy, and needs no election for it since BGP alone announces it.
	Local bool `json:"local,omitempty"`
	// Overflowed is the range of VRIDs that had none left for it. It waits for another range, since a change of election resets its connections.
	Overflowed string `json:"overflowed,omitempty"`
	// Share is the key under which others may join it.
	Share string `json:"share,omitempty"`
	// Ignores is the text of other tools' annotations that the grant predates, and does not follow until it changes.
	Ignores string `json:"ignores,omitempty"`
	// Former are addresses that it has had. A Service that has gone has only those, and the first release drops its Grant.
	Former []Former `json:"former,omitempty"`
	// blind means that it was made with no regard to such annotations.
	blind bool
}

// Held is one address of a Grant.
type Held struct {
	Address netip.Addr `json:"address"`
	// Pool, Interface, Method, Announce and Advertisements are as they were when the address was last in a pool.
	Pool      string         `json:"pool,omitempty"`
	Interface string         `json:"interface,omitempty"`
	Method    model.Method   `json:"method,omitempty"`
	Announce  model.Announce `json:"announce,omitempty"`
	// Advertisements has spaces between the names. The Service's own replace the pool's.
	Advertisements string `json:"advertisements,omitempty"`
	// PoolVRID is that of its pool's election, or 0 if that has none.
	PoolVRID uint8       `json:"poolVRID,omitempty"`
	Lease    model.Lease `json:"lease,omitzero"`
	// Delegated means that all Services of the address have the method Delegate.
	Delegated bool `json:"delegated,omitempty"`
}

func (h Held) leased() bool { return h.Lease != model.Lease{} }

// is reports whether it is the address that a Service names.
func (h Held) is(asked netip.Addr) bool {
	return asked == h.Address || asked.IsUnspecified() && h.leased()
}

// method returns that of the address's VIP.
func (h Held) method() model.Method {
	switch {
	case h.Delegated:
		return model.Delegate
	case h.Method == "" || h.Method == model.Delegate:
		return model.NAT
	}
	return h.Method
}

// Addresses returns the addresses, the main family's first.
func (g Grant) Addresses() (addresses []netip.Addr) {
	for _, h := range g.Held {
		addresses = append(addresses, h.Address)
	}
	return addresses
}

type storedLedger struct {
	Version int     `json:"version"`
	Grants  []Grant `json:"grants"`
}

func (l Ledger) sorted() []Grant {
	return slices.SortedFunc(maps.Values(l), func(a, b Grant) int { return a.Service.Compare(b.Service) })
}

func (l Ledger) encode() map[string]string {
	text, _ := json.Marshal(storedLedger{ledgerVersion, l.sorted()}) // plain data cannot fail
	return map[string]string{ledgerKey: string(text), foreignKey: "true"}
}

// Decode reads a ledger from its ConfigMap's data.
func Decode(data map[string]string) (Ledger, error) {
	var stored storedLedger
	err := json.Unmarshal([]byte(data[ledgerKey]), &stored)
	if stored.Version > ledgerVersion {
		return nil, fmt.Errorf("a newer lbctl wrote it, in format %d; upgrade this node", stored.Version)
	}
	ledger := Ledger{}
	for _, g := range stored.Grants {
		g.blind = data[foreignKey] == ""
		if ledger[g.Service] = g; slices.ContainsFunc(g.Held, func(h Held) bool { return !h.Address.IsGlobalUnicast() }) {
			err = fmt.Errorf("%s has an unusable address", g.Service)
		}
	}
	if err != nil || stored.Version != ledgerVersion {
		return nil, fmt.Errorf("it is damaged (%v); delete it, and lbctl rebuilds it from the Services", fmt.Sprint(err))
	}
	return ledger, nil
}

// Config returns the ledger as VIPs.
func (l Ledger) Config() (c model.Config) {
	index := map[netip.Addr]int{}
	for _, g := range l.sorted() {
		for _, h := range g.Held {
			if _, shared := index[h.Address]; !shared {
				index[h.Address] = len(c.VIPs)
				c.VIPs = append(c.VIPs, model.Entry{
					Address: h.Address, Method: h.method(), Interface: h.Interface, Allocated: true, VRID: g.VRID, PoolVRID: h.PoolVRID, Lease: h.Lease,
					Announce: h.Announce, Local: g.Local,
				})
			}
			vip := &c.VIPs[index[h.Address]]
			vip.Services = append(vip.Services, g.Service)
			vip.Advertisements = slices.Compact(slices.Sorted(slices.Values(append(vip.Advertisements, strings.Fields(h.Advertisements)...))))
		}
	}
	return c
}

// DecodeConfig returns the VIPs in a stored ledger.
func DecodeConfig(data map[string]string) (model.Config, error) {
	ledger, err := Decode(data)
	return ledger.Config(), err
}
